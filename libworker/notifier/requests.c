#include "notifier/requests.h"

#include "base/clock.h"
#include "base/log.h"
#include "notifier/feed.h"

enum {
    CHANNELS_MAX = 20000, /* of one feed: the server compares each notification with all of them */
    FEEDS_MAX = 2048
};

static const uint64_t HOLD_NS = 10 * SECOND;

static void reply_without_feed(struct subscriber *subscriber, const struct herd_notify_request *request,
                               uint16_t type)
{
    struct herd_notify_reply reply = {.pool = request->pool, .ticket = request->ticket};
    mailbox_post(&subscriber->mailbox, type, BODY_OF(reply));
}

static bool has_room(const struct feed *feed, struct bytes names)
{
    size_t count = feed->channels.by_name.count;
    size_t added = 0;
    for (struct reader reader = reader_of(names); reader.left > 0;)
        added += channels_find(&feed->channels, read_text(&reader)) == NULL;
    if (added == 0 || count + added <= CHANNELS_MAX)
        return true;
    LOG_WARNING("database \"%s\" has %d channels, so further listeners are pinned", feed->login.dbname,
                CHANNELS_MAX);
    return false;
}

static void subscribe_to_all(struct feed *feed, struct subscriber *subscriber, struct bytes names)
{
    for (struct reader reader = reader_of(names); reader.left > 0;)
        channel_subscribe(feed_listen(feed, read_text(&reader)), subscriber);
}

static void subscribe(struct feed *feed, struct subscriber *subscriber,
                      const struct herd_notify_request *request, struct bytes names)
{
    struct notifier *notifier = subscriber->notifier;
    if (feed == NULL && names.size > 0 && notifier->process.slot->feeds < FEEDS_MAX)
        feed = feed_open(notifier, &request->pool);
    if (feed == NULL || !has_room(feed, names)) {
        reply_without_feed(subscriber, request, names.size == 0 ? HERD_NOTIFY_GRANTED : HERD_NOTIFY_REFUSED);
        return;
    }
    if (names.size > 0) /* the newest listener's login is the likeliest to work when it is next needed */
        feed->login = request->pool;
    subscribe_to_all(feed, subscriber, names);
    feed_await(feed, subscriber, request->ticket);
}

static void resume(struct feed *feed, struct subscriber *subscriber,
                   const struct herd_notify_request *request, struct bytes names)
{
    if (feed == NULL || !channels_replay(&feed->channels, subscriber, request, names)) {
        reply_without_feed(subscriber, request, HERD_NOTIFY_REFUSED);
        return;
    }
    subscribe_to_all(feed, subscriber, names);
    channels_reply(&feed->channels, subscriber, HERD_NOTIFY_GRANTED, request->ticket);
}

static void serve(struct subscriber *subscriber, const struct record *record)
{
    struct herd_notify_request request;
    record_read_body(record, &request, sizeof request);
    request.pool.database[HERD_NAME_SIZE - 1] = '\0';
    request.pool.dbname[HERD_NAME_SIZE - 1] = '\0';
    request.pool.user[HERD_NAME_SIZE - 1] = '\0';
    struct feed *feed = feed_find(subscriber->notifier, &request.pool);
    if (record->type == HERD_NOTIFY_SUBSCRIBE) {
        subscribe(feed, subscriber, &request, record->tail);
        return;
    }
    if (record->type == HERD_NOTIFY_RESUME) {
        resume(feed, subscriber, &request, record->tail);
        return;
    }
    for (struct reader reader = reader_of(record->tail); reader.left > 0 && feed != NULL;) {
        struct channel *channel = channels_find(&feed->channels, read_text(&reader));
        if (channel != NULL && record->type == HERD_NOTIFY_UNSUBSCRIBE)
            channel_unsubscribe(channel, subscriber);
        else if (channel != NULL && record->type == HERD_NOTIFY_HOLD)
            channel->held_until_ns = subscriber->notifier->process.loop.now_ns + HOLD_NS;
    }
}

/* Each listener that changes workers is sent its own copy of what it has missed, so a crowd of them would
 * overfill the mailbox. Later requests keep their order, but for a hold, whose worker may be about to end. */
void notifier_take_request(struct subscriber *subscriber, const struct record *record)
{
    struct buffer *deferred = &subscriber->deferred;
    bool must_wait = buffer_size(deferred) > 0
                         ? record->type != HERD_NOTIFY_HOLD
                         : record->type == HERD_NOTIFY_RESUME && subscriber_is_behind(subscriber);
    if (!must_wait) {
        serve(subscriber, record);
        return;
    }
    write_u16(deferred, record->type);
    write_u32(deferred, (uint32_t)record->body.size);
    write_bytes(deferred, record->body);
    write_u32(deferred, (uint32_t)record->tail.size);
    write_bytes(deferred, record->tail);
}

void notifier_serve_deferred(struct subscriber *subscriber)
{
    struct buffer *deferred = &subscriber->deferred;
    while (buffer_size(deferred) > 0 && mailbox_is_open(&subscriber->mailbox) &&
           !subscriber_is_behind(subscriber)) {
        struct reader reader = reader_of(buffer_bytes(deferred));
        struct record record = {.type = read_u16(&reader)};
        record.body = read_value(&reader);
        record.tail = read_value(&reader);
        subscriber->behind_since_ns = 0;
        serve(subscriber, &record);
        buffer_consume(deferred, buffer_size(deferred) - reader.left);
    }
    buffer_trim(deferred);
}
