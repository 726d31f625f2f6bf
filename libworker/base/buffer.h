/* A queue of bytes. A zeroed buffer is empty and owns nothing; storage is borrowed from a per-process cache
 * when bytes are added, and goes back in buffer_release() or buffer_trim(). */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Bytes that someone else owns. */
struct bytes {
    const uint8_t *data;
    size_t size;
};

struct buffer_block {
    size_t capacity;
    _Alignas(max_align_t) uint8_t bytes[];
};

/* Every idle client has two, so the capacity is kept in the block. */
struct buffer {
    struct buffer_block *storage;
    uint32_t start;
    uint32_t end;
};

enum {
    BUFFER_SMALL = 2048,
    BUFFER_LARGE = 256 * 1024
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline size_t buffer_capacity(const struct buffer *buffer)
{
    return buffer->storage == NULL ? 0 : buffer->storage->capacity;
}

static inline uint8_t *buffer_data(const struct buffer *buffer)
{
    return buffer->storage == NULL ? NULL : buffer->storage->bytes + buffer->start;
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    if (buffer->storage == NULL)
        return (struct bytes){NULL, 0};
    return (struct bytes){buffer->storage->bytes + buffer->start, buffer_size(buffer)};
}

static inline struct bytes bytes_of_text(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static inline bool bytes_equal(struct bytes left, struct bytes right)
{
    return left.size == right.size && (left.size == 0 || memcmp(left.data, right.data, left.size) == 0);
}

/* Whatever the locale, as PostgreSQL folds the case of names. */
static inline uint8_t ascii_lower(uint8_t byte)
{
    return byte >= 'A' && byte <= 'Z' ? (uint8_t)(byte - 'A' + 'a') : byte;
}

void buffer_grow(struct buffer *buffer, size_t room);

/* Make room for `room` more bytes and return where they go; buffer_commit() then counts them.
 * Pointers into the buffer do not survive this. */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t room)
{
    if (buffer->storage == NULL || buffer->storage->capacity - buffer->end < room)
        buffer_grow(buffer, room);
    return buffer->storage->bytes + buffer->end;
}

static inline void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->end += (uint32_t)size;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), data, size);
    buffer_commit(buffer, size);
}

/* Drop bytes from the front. They stay where they are until the buffer is next added to or trimmed. */
static inline void buffer_consume(struct buffer *buffer, size_t size)
{
    buffer->start += (uint32_t)size;
}

void buffer_give_back(struct buffer *buffer);

/* Most are empty most of the time. */
static inline void buffer_release(struct buffer *buffer)
{
    if (buffer->storage != NULL)
        buffer_give_back(buffer);
}

/* Release an empty buffer, and move a few bytes out of a large block. */
void buffer_trim(struct buffer *buffer);
