/* Appending protocol messages to a buffer. */
#pragma once
#include "base/buffer.h"

static inline void write_bytes(struct buffer *out, struct bytes bytes)
{
    buffer_append(out, bytes.data, bytes.size);
}

static inline void write_u8(struct buffer *out, uint8_t value)
{
    buffer_append(out, &value, 1);
}

static inline void write_u16(struct buffer *out, uint16_t value)
{
    uint8_t bytes[] = {(uint8_t)(value >> 8), (uint8_t)value};
    buffer_append(out, bytes, sizeof bytes);
}

static inline void write_u32(struct buffer *out, uint32_t value)
{
    uint8_t bytes[] = {(uint8_t)(value >> 24), (uint8_t)(value >> 16), (uint8_t)(value >> 8), (uint8_t)value};
    buffer_append(out, bytes, sizeof bytes);
}

static inline void write_u64(struct buffer *out, uint64_t value)
{
    write_u32(out, (uint32_t)(value >> 32));
    write_u32(out, (uint32_t)value);
}

/* With its terminator. */
static inline void write_text(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

/* A length and that many bytes. Without data it is SQL's NULL. */
static inline void write_value(struct buffer *out, struct bytes value)
{
    write_u32(out, value.data == NULL ? UINT32_MAX : (uint32_t)value.size);
    write_bytes(out, value);
}

/* The type and length of a message whose body the caller adds. */
static inline void write_header(struct buffer *out, char type, size_t body_size)
{
    write_u8(out, (uint8_t)type);
    write_u32(out, (uint32_t)body_size + 4);
}

static inline void write_ready_for_query(struct buffer *out, char status)
{
    write_header(out, 'Z', 1);
    write_u8(out, (uint8_t)status);
}

static inline void write_parameter_status(struct buffer *out, const char *name, const char *value)
{
    write_header(out, 'S', strlen(name) + strlen(value) + 2);
    write_text(out, name);
    write_text(out, value);
}

/* Start a message of unknown length; a type of 0 starts a start-up packet. Returns a mark for
 * message_end(). Nothing may be consumed from `out` between the two. */
static inline size_t message_begin(struct buffer *out, char type)
{
    if (type != 0)
        write_u8(out, (uint8_t)type);
    write_u32(out, 0);
    return buffer_size(out) - 4;
}

static inline void message_end(struct buffer *out, size_t mark)
{
    size_t length = buffer_size(out) - mark;
    uint8_t bytes[] = {(uint8_t)(length >> 24), (uint8_t)(length >> 16), (uint8_t)(length >> 8),
                       (uint8_t)length};
    memcpy(buffer_data(out) + mark, bytes, sizeof bytes);
}
