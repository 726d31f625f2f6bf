#include "base/random.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/memory.h"

/* getrandom() never returns short for up to 256 bytes. */
static uint8_t batch[256];
static size_t unused;

static void refill(void)
{
    while (getrandom(batch, sizeof batch, 0) != (ssize_t)sizeof batch) {
        if (errno != EINTR)
            abort();
    }
    unused = sizeof batch;
}

void random_fill(void *target, size_t size)
{
    uint8_t *next = target;
    while (size > 0) {
        if (unused == 0)
            refill();
        size_t part = size_min(size, unused);
        unused -= part;
        memcpy(next, batch + unused, part);
        memset(batch + unused, 0, part);
        next += part;
        size -= part;
    }
}

uint64_t random_u64(void)
{
    uint64_t value = 0;
    random_fill(&value, sizeof value);
    return value;
}
