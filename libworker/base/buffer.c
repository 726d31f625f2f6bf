#include "base/buffer.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

/* Free blocks of the two usual sizes. The sanitizer build keeps none, so that it sees every stale pointer. */
#ifdef __SANITIZE_ADDRESS__
enum {
    CACHED_SMALL = 0,
    CACHED_LARGE = 0
};
#else
enum {
    CACHED_SMALL = 64,
    CACHED_LARGE = 8
};
#endif

struct block_cache {
    int count;
    int limit;
    struct buffer_block *blocks[CACHED_SMALL + 1];
};

static struct block_cache small_blocks = {.limit = CACHED_SMALL};
static struct block_cache large_blocks = {.limit = CACHED_LARGE};

static struct block_cache *cache_for(size_t capacity)
{
    if (capacity == BUFFER_SMALL)
        return &small_blocks;
    return capacity == BUFFER_LARGE ? &large_blocks : NULL;
}

static struct buffer_block *block_take(size_t capacity)
{
    struct block_cache *cache = cache_for(capacity);
    if (cache != NULL && cache->count > 0)
        return cache->blocks[--cache->count];
    struct buffer_block *block = memory_resize(NULL, sizeof *block + capacity);
    block->capacity = capacity;
    return block;
}

void buffer_give_back(struct buffer *buffer)
{
    struct block_cache *cache = cache_for(buffer->storage->capacity);
    if (cache != NULL && cache->count < cache->limit)
        cache->blocks[cache->count++] = buffer->storage;
    else
        free(buffer->storage);
    *buffer = (struct buffer){0};
}

static void move_to_block(struct buffer *buffer, size_t needed)
{
    assert(needed <= UINT32_MAX / 2);
    size_t capacity = BUFFER_SMALL;
    while (capacity < needed)
        capacity *= 2;

    struct buffer moved = {block_take(capacity), 0, (uint32_t)buffer_size(buffer)};
    if (moved.end > 0)
        memcpy(moved.storage->bytes, buffer_data(buffer), moved.end);
    buffer_release(buffer);
    *buffer = moved;
}

void buffer_grow(struct buffer *buffer, size_t room)
{
    size_t size = buffer_size(buffer);
    /* A long queue that nearly fills its block would be moved for every few bytes. */
    size_t needed = size > BUFFER_LARGE && buffer->start > 0 ? size + size / 4 + room : size + room;
    if (buffer->storage == NULL || needed > buffer->storage->capacity) {
        move_to_block(buffer, needed);
        return;
    }
    memmove(buffer->storage->bytes, buffer_data(buffer), size);
    buffer->start = 0;
    buffer->end = (uint32_t)size;
}

void buffer_trim(struct buffer *buffer)
{
    size_t size = buffer_size(buffer);
    if (size == 0)
        buffer_release(buffer);
    else if (buffer->storage->capacity > BUFFER_SMALL && size <= buffer->storage->capacity / 16)
        move_to_block(buffer, size);
}
