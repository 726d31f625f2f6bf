#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_die(void *block)
{
    if (block == NULL) {
        (void)fputs("pgherd: out of memory\n", stderr);
        abort();
    }
    return block;
}

void *memory_zeroed(size_t size)
{
    return or_die(calloc(1, size > 0 ? size : 1));
}

void *memory_resize(void *block, size_t size)
{
    return or_die(realloc(block, size > 0 ? size : 1));
}

void *memory_copy(const void *source, size_t size)
{
    void *copy = memory_resize(NULL, size);
    if (size > 0)
        memcpy(copy, source, size);
    return copy;
}

void name_copy(char *field, size_t size, const char *name)
{
    size_t length = strnlen(name, size - 1);
    memmove(field, name, length);
    memset(field + length, 0, size - length);
}
