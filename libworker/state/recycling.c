#include "state/recycling.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    GRAIN = 32,
    LARGEST = 16 * 1024,
#ifdef __SANITIZE_ADDRESS__
    KEPT_BYTES_MAX = 0 /* so that the sanitizer sees every stale pointer */
#else
    KEPT_BYTES_MAX = 256 * 1024
#endif
};

struct free_block {
    struct free_block *next;
};

static struct free_block *free_blocks[LARGEST / GRAIN + 1]; /* by their size in grains */
static size_t kept_bytes;

static size_t grains_for(size_t size)
{
    return size / GRAIN + 1;
}

void *recycling_take(size_t size)
{
    size_t grains = grains_for(size);
    struct free_block *block = size < LARGEST ? free_blocks[grains] : NULL;
    if (block == NULL)
        return memory_resize(NULL, grains * GRAIN);
    free_blocks[grains] = block->next;
    kept_bytes -= grains * GRAIN;
    return block;
}

/* Sizes that are no longer asked for would otherwise keep the present ones out for ever. */
static void free_all(void)
{
    for (size_t grains = 0; kept_bytes > 0; grains++) {
        while (free_blocks[grains] != NULL)
            free(recycling_take(grains * GRAIN - 1));
    }
}

void recycling_give(void *block, size_t size)
{
    if (size >= LARGEST) {
        free(block);
        return;
    }
    size_t grains = grains_for(size);
    struct free_block *freed = block;
    freed->next = free_blocks[grains];
    free_blocks[grains] = freed;
    kept_bytes += grains * GRAIN;
    if (kept_bytes > KEPT_BYTES_MAX)
        free_all();
}
