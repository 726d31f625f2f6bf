/* The checked cursor through which every message is read. A read past the end yields zeros or an empty
 * string and marks the reader as failed, so a parser reads all its fields and checks once. */
#pragma once
#include "base/buffer.h"

struct reader {
    const uint8_t *next;
    size_t left;
    bool failed;
};

static inline struct reader reader_of(struct bytes bytes)
{
    return (struct reader){bytes.data, bytes.size, false};
}

static inline struct bytes read_bytes(struct reader *reader, size_t size)
{
    if (reader->failed || size > reader->left) {
        reader->failed = true;
        reader->left = 0;
        return (struct bytes){NULL, 0};
    }
    struct bytes bytes = {reader->next, size};
    if (size > 0)
        reader->next += size;
    reader->left -= size;
    return bytes;
}

static inline struct bytes read_rest(struct reader *reader)
{
    return read_bytes(reader, reader->left);
}

static inline uint8_t read_u8(struct reader *reader)
{
    struct bytes bytes = read_bytes(reader, 1);
    return bytes.size == 1 ? bytes.data[0] : 0;
}

static inline uint16_t read_u16(struct reader *reader)
{
    struct bytes bytes = read_bytes(reader, 2);
    return bytes.size == 2 ? (uint16_t)(bytes.data[0] << 8 | bytes.data[1]) : 0;
}

static inline uint32_t read_u32(struct reader *reader)
{
    struct bytes bytes = read_bytes(reader, 4);
    if (bytes.size != 4)
        return 0;
    return (uint32_t)bytes.data[0] << 24 | (uint32_t)bytes.data[1] << 16 | (uint32_t)bytes.data[2] << 8 |
           bytes.data[3];
}

static inline uint64_t read_u64(struct reader *reader)
{
    uint64_t high = read_u32(reader);
    return high << 32 | read_u32(reader);
}

/* A terminated string, in place. */
static inline const char *read_text(struct reader *reader)
{
    const uint8_t *end = reader->left > 0 ? memchr(reader->next, 0, reader->left) : NULL;
    struct bytes bytes = read_bytes(reader, end != NULL ? (size_t)(end - reader->next) + 1 : SIZE_MAX);
    return bytes.size > 0 ? (const char *)bytes.data : "";
}

/* A length and that many bytes, as in Bind and DataRow. SQL's NULL has no data. */
static inline struct bytes read_value(struct reader *reader)
{
    uint32_t size = read_u32(reader);
    return size == UINT32_MAX ? (struct bytes){NULL, 0} : read_bytes(reader, size);
}

/* Whether all reads succeeded and nothing is left over. */
static inline bool reader_finished(const struct reader *reader)
{
    return !reader->failed && reader->left == 0;
}
