/* Finding messages in a byte stream. */
#pragma once
#include "protocol/reader.h"

enum {
    FRAME_HEADER_SIZE = 5,
    FRAME_MAX_BODY = 0x7fffffff - 4
};

/* A message at the front of some input. Its body may not all have arrived. */
struct frame {
    char type;
    uint32_t body_size;
    struct bytes body; /* the part that has */
};

enum frame_status {
    FRAME_INCOMPLETE, /* not even the header is there */
    FRAME_PARTIAL,
    FRAME_WHOLE,
    FRAME_INVALID /* its length is impossible */
};

static inline enum frame_status frame_peek(struct bytes input, struct frame *frame)
{
    if (input.size < FRAME_HEADER_SIZE)
        return FRAME_INCOMPLETE;
    struct reader reader = reader_of(input);
    frame->type = (char)read_u8(&reader);
    frame->body_size = read_u32(&reader) - 4;
    if (frame->body_size > FRAME_MAX_BODY)
        return FRAME_INVALID;
    bool whole = frame->body_size <= reader.left;
    frame->body = read_bytes(&reader, whole ? frame->body_size : reader.left);
    return whole ? FRAME_WHOLE : FRAME_PARTIAL;
}

/* On the wire, header included. */
static inline size_t frame_size(const struct frame *frame)
{
    return FRAME_HEADER_SIZE + (size_t)frame->body_size;
}
