/* The NotificationResponse message, and the commands about channels. */
#pragma once
#include "base/memory.h"
#include "protocol/frame.h"
#include "protocol/writer.h"

/* The pooler's own channels, on which it sends fences, have this and 16 random hexadecimal digits. */
#define FENCE_CHANNEL_PREFIX "pgherd_"
enum {
    FENCE_CHANNEL_SIZE = sizeof FENCE_CHANNEL_PREFIX + 16
};

static inline bool channel_is_for_fences(const char *name)
{
    size_t prefix = strlen(FENCE_CHANNEL_PREFIX);
    return strlen(name) + 1 == FENCE_CHANNEL_SIZE && strncmp(name, FENCE_CHANNEL_PREFIX, prefix) == 0 &&
           name[prefix + strspn(name + prefix, "0123456789abcdef")] == '\0';
}

struct notification {
    uint32_t sender;
    const char *channel;
    const char *payload;
    struct bytes message; /* all of it, if it was read from a run of messages */
    struct reader rest;
};

MUST_CHECK static inline bool notification_read(struct notification *notification, struct bytes body)
{
    struct reader reader = reader_of(body);
    notification->sender = read_u32(&reader);
    notification->channel = read_text(&reader);
    notification->payload = read_text(&reader);
    return reader_finished(&reader);
}

static inline bool notification_next(struct notification *cursor)
{
    struct frame frame;
    if (frame_peek((struct bytes){cursor->rest.next, cursor->rest.left}, &frame) != FRAME_WHOLE)
        return false;
    cursor->message = read_bytes(&cursor->rest, frame_size(&frame));
    return notification_read(cursor, frame.body);
}

#define NOTIFICATIONS_EACH(cursor, messages)                                                                 \
    for (struct notification cursor = {.rest = reader_of(messages)}; notification_next(&(cursor));)

static inline void notification_write(struct buffer *out, const struct notification *notification)
{
    size_t mark = message_begin(out, 'A');
    write_u32(out, notification->sender);
    write_text(out, notification->channel);
    write_text(out, notification->payload);
    message_end(out, mark);
}

/* `command` is LISTEN, UNLISTEN or NOTIFY. The SQL has no semicolon and no terminator. */
static inline void write_channel_command(struct buffer *sql, const char *command, const char *channel)
{
    write_bytes(sql, bytes_of_text(command));
    write_bytes(sql, bytes_of_text(" \""));
    for (const char *letter = channel; *letter != '\0'; letter++)
        buffer_append(sql, *letter == '"' ? "\"\"" : letter, *letter == '"' ? 2 : 1);
    write_u8(sql, '"');
}
