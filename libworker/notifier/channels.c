#include "notifier/channels.h"

#include <stdlib.h>

#include "base/clock.h"

enum {
    BATCH_BYTES = 4 * 1024, /* a worker copies a whole batch for each listener before it writes to any */
    REPLAY_BATCH_BYTES = 64 * 1024,
    REPLAY_MAX_BYTES = 10 * 1024 * 1024, /* a mailbox must have room for it */
    HISTORY_MAX_BYTES = 24 * 1024 * 1024
};

static const uint64_t HISTORY_NS = 10 * SECOND;

struct age {
    uint64_t time_ns;
    size_t size;
};

static struct channel *channel_of(struct table_node *node)
{
    return node != NULL ? CONTAINER_OF(node, struct channel, node) : NULL;
}

struct channel *channels_next(const struct channels *channels, const struct channel *channel)
{
    return channel_of(table_walk(&channels->by_name, channel != NULL ? &channel->node : NULL));
}

struct channel *channels_find(const struct channels *channels, const char *name)
{
    TABLE_EACH_MATCH (node, &channels->by_name, hash_bytes(name, strlen(name), 0)) {
        if (strcmp(channel_of(node)->name, name) == 0)
            return channel_of(node);
    }
    return NULL;
}

struct channel *channels_add(struct channels *channels, const char *name)
{
    size_t length = strlen(name);
    struct channel *channel = memory_zeroed(sizeof *channel + length + 1);
    memcpy(channel->name, name, length + 1);
    channel->complete_after = channels->head.position;
    table_insert(&channels->by_name, &channel->node, hash_bytes(name, length, 0));
    channels->notifier->process.slot->channels += !channel_is_for_fences(name);
    return channel;
}

void channels_remove(struct channels *channels, struct channel *channel)
{
    channels->notifier->process.slot->channels -= !channel_is_for_fences(channel->name);
    table_remove(&channels->by_name, &channel->node);
    free((void *)channel->subscribers);
    free(channel);
}

void channels_release(struct channels *channels)
{
    CHANNELS_EACH(channel, channels)
    channels_remove(channels, channel);
    table_release(&channels->by_name);
    buffer_release(&channels->history);
    buffer_release(&channels->ages);
}

void channel_unsubscribe(struct channel *channel, const struct subscriber *subscriber)
{
    for (uint32_t i = 0; i < channel->subscriber_count; i++) {
        if (channel->subscribers[i] == subscriber)
            channel->subscribers[i] = channel->subscribers[--channel->subscriber_count];
    }
}

void channel_subscribe(struct channel *channel, struct subscriber *subscriber)
{
    channel_unsubscribe(channel, subscriber);
    channel->subscribers = (struct subscriber **)memory_resize(
        (void *)channel->subscribers, (channel->subscriber_count + 1) * sizeof(struct subscriber *));
    channel->subscribers[channel->subscriber_count++] = subscriber;
}

static void send(const struct channels *channels, struct subscriber *subscriber, uint16_t type,
                 uint64_t ticket)
{
    struct herd_notify_reply reply = channels->head;
    reply.ticket = ticket;
    struct record record = {.type = type, .body = BODY_OF(reply), .tail = buffer_bytes(&subscriber->batch)};
    /* Nothing may follow a record that is lost. */
    if (!mailbox_send(&subscriber->mailbox, &record))
        mailbox_close(&subscriber->mailbox);
    buffer_release(&subscriber->batch);
}

void channels_flush(struct channels *channels)
{
    LIST_EACH (link, &channels->notifier->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        if (buffer_size(&subscriber->batch) > 0)
            send(channels, subscriber, HERD_NOTIFY_MESSAGES, 0);
    }
}

void channels_reply(const struct channels *channels, struct subscriber *subscriber, uint16_t type,
                    uint64_t ticket)
{
    if (buffer_size(&subscriber->batch) > 0)
        send(channels, subscriber, HERD_NOTIFY_MESSAGES, 0);
    send(channels, subscriber, type, ticket);
}

static size_t history_count(const struct channels *channels)
{
    return buffer_size(&channels->ages) / sizeof(struct age);
}

static struct age age_at(const struct channels *channels, size_t index)
{
    struct age age;
    memcpy(&age, buffer_data(&channels->ages) + index * sizeof age, sizeof age);
    return age;
}

void channels_trim(struct channels *channels)
{
    uint64_t now_ns = channels->notifier->process.loop.now_ns;
    while (history_count(channels) > 0 &&
           (buffer_size(&channels->history) + buffer_size(&channels->ages) > HISTORY_MAX_BYTES ||
            age_at(channels, 0).time_ns + HISTORY_NS < now_ns)) {
        struct notification oldest = {.rest = reader_of(buffer_bytes(&channels->history))};
        struct channel *channel = notification_next(&oldest) ? channels_find(channels, oldest.channel) : NULL;
        uint64_t position = channels->head.position - history_count(channels) + 1;
        if (channel != NULL && channel->complete_after < position)
            channel->complete_after = position;
        buffer_consume(&channels->history, age_at(channels, 0).size);
        buffer_consume(&channels->ages, sizeof(struct age));
    }
    buffer_trim(&channels->history);
    buffer_trim(&channels->ages);
}

void channels_publish(struct channels *channels, const struct notification *notification)
{
    const struct channel *channel = channels_find(channels, notification->channel);
    if (channel == NULL)
        return;
    size_t before = buffer_size(&channels->history);
    notification_write(&channels->history, notification);
    struct age age = {channels->notifier->process.loop.now_ns, buffer_size(&channels->history) - before};
    buffer_append(&channels->ages, &age, sizeof age);
    channels->head.position++;
    for (uint32_t i = 0; i < channel->subscriber_count; i++) {
        struct subscriber *subscriber = channel->subscribers[i];
        buffer_append(&subscriber->batch, buffer_data(&channels->history) + before, age.size);
        if (buffer_size(&subscriber->batch) >= BATCH_BYTES)
            send(channels, subscriber, HERD_NOTIFY_MESSAGES, 0);
    }
}

static bool is_among(struct bytes names, const char *name)
{
    for (struct reader reader = reader_of(names); reader.left > 0;) {
        if (strcmp(read_text(&reader), name) == 0)
            return true;
    }
    return false;
}

bool channels_replay(struct channels *channels, struct subscriber *subscriber,
                     const struct herd_notify_request *request, struct bytes names)
{
    if (request->feed != channels->head.feed || request->position > channels->head.position)
        return false;
    for (struct reader reader = reader_of(names); reader.left > 0;) {
        const struct channel *channel = channels_find(channels, read_text(&reader));
        if (channel == NULL || channel->complete_after > request->position)
            return false;
    }
    if (buffer_data(&channels->history) == NULL)
        return true;
    size_t count = history_count(channels);
    struct bytes missed = {buffer_data(&channels->history) + buffer_size(&channels->history), 0};
    for (size_t i = count - size_min(count, channels->head.position - request->position); i < count; i++) {
        missed.data -= age_at(channels, i).size;
        missed.size += age_at(channels, i).size;
    }
    size_t replayed = 0;
    NOTIFICATIONS_EACH(each, missed)
    replayed += is_among(names, each.channel) ? each.message.size : 0;
    if (replayed > REPLAY_MAX_BYTES)
        return false;
    NOTIFICATIONS_EACH(each, missed)
    {
        if (is_among(names, each.channel))
            write_bytes(&subscriber->batch, each.message);
        if (buffer_size(&subscriber->batch) >= REPLAY_BATCH_BYTES)
            send(channels, subscriber, HERD_NOTIFY_MESSAGES, request->ticket);
    }
    if (buffer_size(&subscriber->batch) > 0)
        send(channels, subscriber, HERD_NOTIFY_MESSAGES, request->ticket);
    return true;
}
