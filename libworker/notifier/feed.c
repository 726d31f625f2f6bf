#include "notifier/feed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "protocol/report.h"
#include "shared/senders.h"

enum {
    READS_PER_TURN = 4,
    MESSAGE_MAX = 1024 * 1024,
    FIRST_WITH_IDLE_TIMEOUT = 14
};

static const uint64_t TIDY_NS = SECOND / 2;
static const uint64_t RETRY_NS = 10 * SECOND;
static const uint64_t BEHIND_POLL_NS = 2 * MILLISECOND;
static const uint64_t BEHIND_MAX_NS = 5 * SECOND;

static const char SETTINGS[] =
    "application_name\0pgherd notifier\0client_encoding\0SQL_ASCII\0statement_timeout\0"
    "0\0lock_timeout\0"
    "0";

struct waiter {
    struct subscriber *subscriber; /* or NULL */
    uint64_t ticket;
};

struct fence {
    char channel[FENCE_CHANNEL_SIZE];
    char payload[sizeof "18446744073709551615"];
};

static struct loop *loop_of(const struct feed *feed)
{
    return &feed->notifier->process.loop;
}

static struct fence fence_of(const struct feed *feed)
{
    struct fence fence;
    (void)snprintf(fence.channel, sizeof fence.channel, FENCE_CHANNEL_PREFIX "%016" PRIx64,
                   feed->channels.head.feed);
    (void)snprintf(fence.payload, sizeof fence.payload, "%" PRIu64, feed->fences);
    return fence;
}

static void add_command(struct buffer *sql, const char *command, const char *channel)
{
    write_channel_command(sql, command, channel);
    write_u8(sql, ';');
}

void feeds_report(struct notifier *notifier)
{
    struct buffer backends = {0};
    LIST_EACH (link, &notifier->feeds)
        buffer_append(&backends, &CONTAINER_OF(link, struct feed, link)->login.backend_id, sizeof(uint64_t));
    notifier->process.slot->feeds = (uint32_t)(buffer_size(&backends) / sizeof(uint64_t));
    mailbox_send(&notifier->process.supervisor,
                 &(struct record){.type = HERD_EVENT_FEEDS, .tail = buffer_bytes(&backends)});
    buffer_release(&backends);
}

static void disconnect(struct listening_connection *connection)
{
    if (connection == NULL)
        return;
    if (connection->attempt != NULL)
        connect_abandon(connection->attempt);
    if (stream_is_open(&connection->stream)) {
        write_header(&connection->stream.out, 'X', 0);
        stream_flush(&connection->stream);
    }
    stream_close(&connection->stream);
    buffer_release(&connection->setup);
    free(connection);
}

static struct waiter *waiters_of(const struct buffer *waiters, size_t *count)
{
    *count = buffer_size(waiters) / sizeof(struct waiter);
    return (struct waiter *)(void *)buffer_data(waiters);
}

static void answer_all(struct feed *feed, struct buffer *list, uint16_t type)
{
    size_t count = 0;
    const struct waiter *waiters = waiters_of(list, &count);
    for (size_t i = 0; i < count; i++) {
        if (waiters[i].subscriber != NULL)
            channels_reply(&feed->channels, waiters[i].subscriber, type, waiters[i].ticket);
    }
    buffer_release(list);
}

static void end(struct feed *feed)
{
    struct notifier *notifier = feed->notifier;
    answer_all(feed, &feed->sent, HERD_NOTIFY_REFUSED);
    answer_all(feed, &feed->waiting, HERD_NOTIFY_REFUSED);
    disconnect(feed->current);
    disconnect(feed->successor);
    channels_release(&feed->channels);
    buffer_release(&feed->sql);
    task_cancel(&feed->task);
    timer_stop(loop_of(feed), &feed->timer);
    list_remove(&feed->link);
    free(feed);
    feeds_report(notifier);
}

/* Returns false if the feed has ended. */
static bool lose(struct listening_connection *connection, const char *cause)
{
    struct feed *feed = connection->feed;
    bool is_current = connection == feed->current;
    LOG_WARNING("%s listening connection for database \"%s\" (user \"%s\") has failed: %s",
                is_current ? "the" : "a new", feed->login.dbname, feed->login.user, cause);
    if (is_current) {
        LIST_EACH (link, &feed->notifier->subscribers)
            channels_reply(&feed->channels, CONTAINER_OF(link, struct subscriber, link), HERD_NOTIFY_LOST, 0);
        end(feed);
        return false;
    }
    disconnect(connection);
    feed->successor = NULL;
    feed->is_changing = false;
    feed->current->has_passed_fence = false;
    feed->renew_ns = loop_of(feed)->now_ns + RETRY_NS;
    task_schedule(loop_of(feed), &feed->task);
    return true;
}

static void send_query(struct listening_connection *connection, struct buffer *sql)
{
    size_t mark = message_begin(&connection->stream.out, 'Q');
    write_bytes(&connection->stream.out, buffer_bytes(&connection->setup));
    write_bytes(&connection->stream.out, buffer_bytes(sql));
    write_u8(&connection->stream.out, 0);
    message_end(&connection->stream.out, mark);
    stream_flush(&connection->stream);
    buffer_release(&connection->setup);
    buffer_release(sql);
    connection->queries++;
}

static void begin_change(struct feed *feed)
{
    feed->is_changing = true;
    feed->fences++;
    struct buffer sql = {0};
    CHANNELS_EACH(channel, &feed->channels)
    add_command(&sql, "LISTEN", channel->name);
    send_query(feed->successor, &sql);
    struct fence fence = fence_of(feed);
    write_channel_command(&sql, "NOTIFY", fence.channel);
    write_bytes(&sql, bytes_of_text(", '"));
    write_bytes(&sql, bytes_of_text(fence.payload));
    write_u8(&sql, '\'');
    send_query(feed->successor, &sql);
}

static void send_what_is_due(struct feed *feed)
{
    if (feed->is_changing || !stream_is_open(&feed->current->stream) || feed->current->queries > 0)
        return;
    if (feed->successor != NULL && stream_is_open(&feed->successor->stream) &&
        buffer_size(&feed->current->setup) == 0) {
        begin_change(feed);
    } else if (buffer_size(&feed->sql) > 0 || buffer_size(&feed->waiting) > 0) {
        feed->sent = feed->waiting;
        feed->waiting = (struct buffer){0};
        send_query(feed->current, &feed->sql);
    }
}

struct last_sender {
    uint32_t server_pid;
    uint32_t client_pid;
};

static void take_notification(struct listening_connection *connection, struct notification *notification,
                              struct last_sender *last)
{
    struct feed *feed = connection->feed;
    if (feed->is_changing) {
        struct fence fence = fence_of(feed);
        connection->has_passed_fence = strcmp(notification->channel, fence.channel) == 0 &&
                                       strcmp(notification->payload, fence.payload) == 0;
    }
    if (connection != feed->current)
        return;
    if (notification->sender != last->server_pid)
        *last = (struct last_sender){
            notification->sender,
            senders_find(feed->notifier->process.board, feed->login.backend_id, notification->sender)};
    notification->sender = last->client_pid;
    channels_publish(&feed->channels, notification);
}

/* Returns why the connection cannot go on, or NULL. Each of two that are changing places stops at the fence.
 */
static const char *take_messages(struct listening_connection *connection)
{
    struct feed *feed = connection->feed;
    struct buffer *in = &connection->stream.in;
    struct last_sender last = {0};
    struct frame frame = {0};
    enum frame_status status = FRAME_INCOMPLETE;
    while (!connection->has_passed_fence && (status = frame_peek(buffer_bytes(in), &frame)) == FRAME_WHOLE) {
        struct notification notification;
        if (frame.type == 'E')
            return report_field(frame.body, 'M');
        if (frame.type == 'A' && !notification_read(&notification, frame.body))
            return "it sent a malformed message";
        if (frame.type == 'A')
            take_notification(connection, &notification, &last);
        if (frame.type == 'Z' && connection->queries > 0 && --connection->queries == 0 &&
            connection == feed->current)
            answer_all(feed, &feed->sent, HERD_NOTIFY_GRANTED);
        buffer_consume(in, frame_size(&frame));
    }
    return status == FRAME_INVALID || frame.body_size > MESSAGE_MAX ? "it sent a malformed message" : NULL;
}

/* One that is behind and takes nothing loses its mailbox, and so ends its listeners. */
static bool has_worker_behind(struct notifier *notifier)
{
    uint64_t now_ns = notifier->process.loop.now_ns;
    bool found = false;
    LIST_EACH (link, &notifier->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        if (!subscriber_is_behind(subscriber))
            subscriber->behind_since_ns = 0;
        else if (subscriber->behind_since_ns == 0 ||
                 subscriber->mailbox.backlog_bytes < subscriber->behind_by)
            subscriber->behind_since_ns = now_ns;
        else if (now_ns > subscriber->behind_since_ns + BEHIND_MAX_NS)
            mailbox_close(&subscriber->mailbox);
        subscriber->behind_by = subscriber->mailbox.backlog_bytes;
        found |= subscriber->behind_since_ns != 0;
    }
    return found;
}

/* Returns false if the feed has ended. */
static bool read_from(struct listening_connection *connection)
{
    struct feed *feed = connection->feed;
    struct stream *stream = &connection->stream;
    const char *trouble = take_messages(connection);
    for (int reads = 0; trouble == NULL && stream->readable && !connection->has_passed_fence; reads++) {
        if (reads == READS_PER_TURN || has_worker_behind(feed->notifier)) {
            timer_ring_by(loop_of(feed), &feed->timer,
                          loop_of(feed)->now_ns + (reads > 0 ? 0 : BEHIND_POLL_NS));
            break;
        }
        if (!stream_fill(stream, BUFFER_LARGE))
            break;
        trouble = take_messages(connection);
    }
    channels_flush(&feed->channels);
    if (trouble == NULL && !connection->has_passed_fence && (stream->ended || stream->broken))
        trouble = "the server closed it";
    if (trouble != NULL)
        return lose(connection, trouble);
    buffer_trim(&stream->in);
    return true;
}

static void run(struct task *task)
{
    struct feed *feed = CONTAINER_OF(task, struct feed, task);
    if (feed->successor != NULL)
        read_from(feed->successor);
    if (!read_from(feed->current))
        return;
    if (feed->successor != NULL && feed->current->has_passed_fence && feed->successor->has_passed_fence) {
        disconnect(feed->current);
        feed->current = feed->successor;
        feed->current->has_passed_fence = false;
        feed->successor = NULL;
        feed->is_changing = false;
        task_schedule(loop_of(feed), task);
    }
    channels_trim(&feed->channels);
    send_what_is_due(feed);
}

static void on_ready(struct stream *stream)
{
    struct feed *feed = CONTAINER_OF(stream, struct listening_connection, stream)->feed;
    task_schedule(loop_of(feed), &feed->task);
}

static void on_connected(void *context, struct connect_result *result)
{
    struct listening_connection *connection = context;
    connection->attempt = NULL;
    if (result->outcome != CONNECT_OPENED) {
        lose(connection, report_field(result->error, 'M'));
        return;
    }
    for (struct reader reader = reader_of(result->parameters); reader.left > 0;) {
        bool is_version = strcmp(read_text(&reader), "server_version") == 0;
        if (strtol(read_text(&reader), NULL, 10) >= FIRST_WITH_IDLE_TIMEOUT && is_version)
            write_bytes(&connection->setup, bytes_of_text("SET idle_session_timeout = 0;"));
    }
    add_command(&connection->setup, "LISTEN", fence_of(connection->feed).channel);
    stream_move(&connection->stream, result->stream, on_ready);
    on_ready(&connection->stream);
}

static struct listening_connection *start_connecting(struct feed *feed)
{
    static const struct connect_handlers handlers = {NULL, on_connected};
    struct listening_connection *connection = memory_zeroed(sizeof *connection);
    connection->feed = feed;
    connection->stream = (struct stream){.watch.fd = -1, .transport = &plain_transport};
    connection->opened_ns = loop_of(feed)->now_ns;
    connection->attempt =
        connect_start(&feed->notifier->connector, &feed->login,
                      (struct bytes){(const uint8_t *)SETTINGS, sizeof SETTINGS}, &handlers, connection);
    return connection;
}

void feed_review(struct feed *feed)
{
    const struct herd_settings *settings = feed->notifier->process.settings;
    struct pool_rules rules = snapshot_pool_rules(settings, &feed->login);
    uint64_t now_ns = loop_of(feed)->now_ns;
    uint64_t opened_ns = feed->current->opened_ns;
    if (opened_ns < rules.abort_before_ns || snapshot_backend(settings, feed->login.backend_id) == NULL) {
        lose(feed->current, "its server is no longer the primary");
        return;
    }
    uint64_t lifetime_ns = (uint64_t)rules.settings.server_lifetime_ns;
    bool is_old =
        !pool_rules_keep(&rules, opened_ns) || (lifetime_ns != 0 && opened_ns + lifetime_ns <= now_ns);
    if (is_old && rules.routed && !rules.is_for_reads && !rules.paused && feed->successor == NULL &&
        now_ns >= feed->renew_ns)
        feed->successor = start_connecting(feed);
}

static void drop_unused_channels(struct feed *feed)
{
    CHANNELS_EACH(channel, &feed->channels)
    {
        if (channel->subscriber_count > 0 || channel->held_until_ns > loop_of(feed)->now_ns)
            continue;
        add_command(&feed->sql, "UNLISTEN", channel->name);
        channels_remove(&feed->channels, channel);
    }
}

static void on_timer(struct timer *timer)
{
    struct feed *feed = CONTAINER_OF(timer, struct feed, timer);
    uint64_t now_ns = loop_of(feed)->now_ns;
    if (now_ns >= feed->tidy_ns) {
        feed->tidy_ns = now_ns + TIDY_NS;
        drop_unused_channels(feed);
    }
    if (feed->channels.by_name.count == 0) {
        end(feed);
        return;
    }
    timer_start(loop_of(feed), timer, feed->tidy_ns);
    task_schedule(loop_of(feed), &feed->task);
    feed_review(feed);
}

struct feed *feed_find(struct notifier *notifier, const struct herd_pool_key *pool)
{
    LIST_EACH (link, &notifier->feeds) {
        struct feed *feed = CONTAINER_OF(link, struct feed, link);
        if (feed->login.backend_id == pool->backend_id && strcmp(feed->login.dbname, pool->dbname) == 0)
            return feed;
    }
    return NULL;
}

struct feed *feed_open(struct notifier *notifier, const struct herd_pool_key *pool)
{
    struct feed *feed = memory_zeroed(sizeof *feed);
    feed->notifier = notifier;
    feed->login = *pool;
    feed->channels =
        (struct channels){.notifier = notifier, .head = {.pool = *pool, .feed = random_u64() | 1}};
    feed->task.run = run;
    feed->timer.expired = on_timer;
    feed->current = start_connecting(feed);
    list_append(&notifier->feeds, &feed->link);
    timer_start(loop_of(feed), &feed->timer, loop_of(feed)->now_ns + TIDY_NS);
    feeds_report(notifier);
    return feed;
}

struct channel *feed_listen(struct feed *feed, const char *name)
{
    struct channel *channel = channels_find(&feed->channels, name);
    if (channel != NULL)
        return channel;
    add_command(&feed->sql, "LISTEN", name);
    return channels_add(&feed->channels, name);
}

void feed_await(struct feed *feed, struct subscriber *subscriber, uint64_t ticket)
{
    buffer_append(&feed->waiting, &(struct waiter){subscriber, ticket}, sizeof(struct waiter));
    task_schedule(loop_of(feed), &feed->task);
}

void feed_forget_subscriber(struct feed *feed, const struct subscriber *subscriber)
{
    CHANNELS_EACH(channel, &feed->channels)
    channel_unsubscribe(channel, subscriber);
    const struct buffer *lists[] = {&feed->waiting, &feed->sent};
    for (size_t list = 0, count = 0; list < COUNT_OF(lists); list++) {
        struct waiter *waiters = waiters_of(lists[list], &count);
        for (size_t i = 0; i < count; i++)
            waiters[i].subscriber = waiters[i].subscriber == subscriber ? NULL : waiters[i].subscriber;
    }
}
