/* The CancelRequest packet. */
#pragma once
#include "base/memory.h"
#include "pgherd/leases.h"
#include "protocol/reader.h"
#include "protocol/startup.h"
#include "protocol/writer.h"

/* `body` follows the packet's code. Returns false if its key is missing or too long. */
MUST_CHECK static inline bool cancel_parse(struct bytes body, struct herd_cancel *cancel)
{
    struct reader reader = reader_of(body);
    *cancel = (struct herd_cancel){.pid = read_u32(&reader)};
    struct bytes key = read_rest(&reader);
    if (key.size == 0 || key.size > sizeof cancel->key)
        return false;
    cancel->key_size = (uint32_t)key.size;
    memcpy(cancel->key, key.data, key.size);
    return true;
}

/* For a server, so in protocol 3.0. */
static inline void cancel_write(struct buffer *out, uint32_t server_pid, uint32_t cancel_key)
{
    size_t mark = message_begin(out, 0);
    write_u32(out, CANCEL_REQUEST_CODE);
    write_u32(out, server_pid);
    write_u32(out, cancel_key);
    message_end(out, mark);
}
