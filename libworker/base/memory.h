/* Allocation. Every size that a peer controls is bounded before it gets here, so running out is fatal. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

__attribute__((returns_nonnull)) void *memory_zeroed(size_t size);
__attribute__((returns_nonnull)) void *memory_resize(void *block, size_t size);
__attribute__((returns_nonnull)) void *memory_copy(const void *source, size_t size);

/* Copy a terminated name into a field of `size` bytes, cutting it if need be and padding with zeros. */
void name_copy(char *field, size_t size, const char *name);

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline size_t size_min(size_t left, size_t right)
{
    return left < right ? left : right;
}
