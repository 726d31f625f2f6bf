#include "notifications/subscriptions.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"

enum {
    QUEUED_PER_TURN = 8 * 1024 * 1024 /* then the listeners are written to, before more is copied for them */
};

static const uint64_t PATIENCE_NS = 10 * SECOND;

struct subscribed_feed {
    struct link link;
    struct herd_notify_request head; /* of its records */
    struct link listeners;
    struct table channels;
};

struct channel {
    struct table_node node;
    struct link subscriptions;
    char name[];
};

struct subscription {
    struct link in_channel;
    struct link in_listener;
    struct listener *listener;
    struct channel *channel;
    bool is_active;
};

#define SUBSCRIPTION_AT(link) CONTAINER_OF(link, struct subscription, in_listener)

bool channels_include(struct bytes channels, const char *name)
{
    for (struct reader reader = reader_of(channels); reader.left > 0;) {
        if (strcmp(read_text(&reader), name) == 0)
            return true;
    }
    return false;
}

uint32_t channels_count(struct bytes channels)
{
    uint32_t count = 0;
    for (struct reader reader = reader_of(channels); reader.left > 0; count++)
        read_text(&reader);
    return count;
}

static struct herd_slot *slot_of(const struct listener *listener)
{
    return listener->subscriptions->process->slot;
}

static void wake(struct listener *listener)
{
    task_schedule(&listener->subscriptions->process->loop, listener->task);
}

static bool post(struct subscriptions *subscriptions, uint16_t type, struct herd_notify_request head,
                 struct bytes channels)
{
    return mailbox_send(&subscriptions->notifier,
                        &(struct record){.type = type, .body = BODY_OF(head), .tail = channels});
}

/* Requests. */

void request_withdraw(struct notifier_request *request)
{
    if (request->answer == ANSWER_AWAITED) {
        table_remove(&request->subscriptions->requests, &request->node);
        timer_stop(&request->subscriptions->process->loop, &request->patience);
        list_remove(&request->link);
    }
    *request = (struct notifier_request){0};
}

void listener_consume(struct listener *listener, size_t size)
{
    slot_of(listener)->backlog_bytes -= size;
    buffer_consume(&listener->backlog, size);
    buffer_trim(&listener->backlog);
}

void listener_replace_backlog(struct listener *listener, struct buffer messages)
{
    listener_consume(listener, buffer_size(&listener->backlog));
    slot_of(listener)->backlog_bytes += buffer_size(&messages);
    listener->backlog = messages;
}

void listener_give_trouble(struct listener *listener, enum listener_trouble trouble)
{
    if (listener->trouble == LISTENER_WELL)
        listener->trouble = (uint8_t)trouble;
    if (trouble == LISTENER_BEHIND)
        listener_consume(listener, buffer_size(&listener->backlog));
    wake(listener);
}

static void activate(struct listener *listener)
{
    listener->before_fence = buffer_size(&listener->backlog);
    LIST_EACH (link, &listener->channels)
        SUBSCRIPTION_AT(link)->is_active = true;
}

static void answer(struct notifier_request *request, enum notifier_answer answer)
{
    struct listener *listener = request->listener;
    task_schedule(&request->subscriptions->process->loop, request->task);
    request_withdraw(request);
    request->answer = (uint8_t)answer;
    if (listener == NULL || listener->resumption != request)
        return;
    free(request);
    listener->resumption = NULL;
    if (answer == ANSWER_GRANTED)
        activate(listener);
    else
        listener_give_trouble(listener, LISTENER_LOST);
}

static void on_patience(struct timer *timer)
{
    answer(CONTAINER_OF(timer, struct notifier_request, patience), ANSWER_REFUSED);
}

static void begin(struct subscriptions *subscriptions, struct notifier_request *request,
                  struct listener *listener, struct task *task)
{
    request_withdraw(request);
    *request = (struct notifier_request){.patience.expired = on_patience,
                                         .subscriptions = subscriptions,
                                         .listener = listener,
                                         .task = task,
                                         .answer = ANSWER_AWAITED};
    table_insert(&subscriptions->requests, &request->node, ++subscriptions->last_ticket);
}

static void send_request(struct notifier_request *request, uint16_t type, struct herd_notify_request head,
                         struct bytes channels)
{
    head.ticket = request->node.hash;
    if (!post(request->subscriptions, type, head, channels))
        answer(request, ANSWER_REFUSED);
}

static void limit_wait(struct notifier_request *request)
{
    struct loop *loop = &request->subscriptions->process->loop;
    timer_start(loop, &request->patience, loop->now_ns + PATIENCE_NS);
}

static struct notifier_request *request_with(struct subscriptions *subscriptions, uint64_t ticket)
{
    struct table_node *node = table_find(&subscriptions->requests, ticket);
    return node != NULL ? CONTAINER_OF(node, struct notifier_request, node) : NULL;
}

void subscriptions_catch_up(struct subscriptions *subscriptions, const struct herd_pool_key *pool,
                            struct notifier_request *request, struct task *task)
{
    begin(subscriptions, request, NULL, task);
    limit_wait(request);
    send_request(request, HERD_NOTIFY_SUBSCRIBE, (struct herd_notify_request){.pool = *pool},
                 (struct bytes){0});
}

/* Channels. */

static struct channel *find_channel(const struct subscribed_feed *feed, const char *name)
{
    TABLE_EACH_MATCH (node, &feed->channels, hash_bytes(name, strlen(name), 0)) {
        struct channel *channel = CONTAINER_OF(node, struct channel, node);
        if (strcmp(channel->name, name) == 0)
            return channel;
    }
    return NULL;
}

static void add_subscription(struct listener *listener, const char *name)
{
    struct channel *channel = find_channel(listener->feed, name);
    if (channel == NULL) {
        size_t length = strlen(name);
        channel = memory_zeroed(sizeof *channel + length + 1);
        memcpy(channel->name, name, length + 1);
        list_init(&channel->subscriptions);
        table_insert(&listener->feed->channels, &channel->node, hash_bytes(name, length, 0));
    }
    LIST_EACH (link, &listener->channels) {
        if (SUBSCRIPTION_AT(link)->channel == channel)
            return;
    }
    struct subscription *subscription = memory_zeroed(sizeof *subscription);
    subscription->listener = listener;
    subscription->channel = channel;
    list_append(&channel->subscriptions, &subscription->in_channel);
    list_append(&listener->channels, &subscription->in_listener);
}

static void drop_subscriptions(struct listener *listener, struct bytes kept)
{
    struct buffer unused = {0};
    LIST_EACH (link, &listener->channels) {
        struct subscription *subscription = SUBSCRIPTION_AT(link);
        struct channel *channel = subscription->channel;
        if (channels_include(kept, channel->name))
            continue;
        list_remove(&subscription->in_channel);
        list_remove(&subscription->in_listener);
        free(subscription);
        if (!list_is_empty(&channel->subscriptions))
            continue;
        write_text(&unused, channel->name);
        table_remove(&listener->feed->channels, &channel->node);
        free(channel);
    }
    if (buffer_size(&unused) > 0)
        post(listener->subscriptions, HERD_NOTIFY_UNSUBSCRIBE, listener->feed->head, buffer_bytes(&unused));
    buffer_release(&unused);
}

void listener_keep_only(struct listener *listener, struct bytes channels)
{
    drop_subscriptions(listener, channels);
    struct buffer kept = {0};
    NOTIFICATIONS_EACH(each, buffer_bytes(&listener->backlog))
    {
        if (channels_include(channels, each.channel))
            write_bytes(&kept, each.message);
    }
    listener_replace_backlog(listener, kept);
}

/* Listeners. */

static struct subscribed_feed *find_feed(struct subscriptions *subscriptions,
                                         const struct herd_pool_key *pool)
{
    LIST_EACH (link, &subscriptions->feeds) {
        struct subscribed_feed *feed = CONTAINER_OF(link, struct subscribed_feed, link);
        if (feed->head.pool.backend_id == pool->backend_id &&
            strncmp(feed->head.pool.dbname, pool->dbname, HERD_NAME_SIZE) == 0)
            return feed;
    }
    return NULL;
}

struct listener *listener_create(struct subscriptions *subscriptions, const struct herd_pool_key *pool,
                                 struct task *task)
{
    struct subscribed_feed *feed = find_feed(subscriptions, pool);
    if (feed == NULL) {
        feed = memory_zeroed(sizeof *feed);
        list_init(&feed->listeners);
        list_append(&subscriptions->feeds, &feed->link);
    }
    feed->head.pool = *pool;
    struct listener *listener = memory_zeroed(sizeof *listener);
    listener->subscriptions = subscriptions;
    listener->feed = feed;
    listener->task = task;
    list_init(&listener->channels);
    list_append(&feed->listeners, &listener->link);
    slot_of(listener)->listeners++;
    return listener;
}

/* Returns whether it was the feed's last, which is then freed. */
static bool leave_feed(struct listener *listener)
{
    struct subscribed_feed *feed = listener->feed;
    struct subscriptions *subscriptions = listener->subscriptions;
    drop_subscriptions(listener, (struct bytes){0});
    list_remove(&listener->link);
    listener->feed = NULL;
    if (!list_is_empty(&feed->listeners))
        return false;
    post(subscriptions, HERD_NOTIFY_UNSUBSCRIBE, feed->head,
         (struct bytes){(const uint8_t *)subscriptions->fence_channel, sizeof subscriptions->fence_channel});
    table_release(&feed->channels);
    list_remove(&feed->link);
    free(feed);
    return true;
}

void listener_free(struct listener *listener)
{
    if (listener->feed != NULL)
        leave_feed(listener);
    if (listener->resumption != NULL)
        request_withdraw(listener->resumption);
    free(listener->resumption);
    listener_consume(listener, buffer_size(&listener->backlog));
    slot_of(listener)->listeners--;
    free(listener);
}

static void send_subscription(struct notifier_request *request)
{
    struct listener *listener = request->listener;
    if (listener->feed == NULL) {
        answer(request, ANSWER_REFUSED);
        return;
    }
    struct buffer names = {0};
    write_text(&names, listener->subscriptions->fence_channel);
    LIST_EACH (link, &listener->channels) {
        if (!SUBSCRIPTION_AT(link)->is_active)
            write_text(&names, SUBSCRIPTION_AT(link)->channel->name);
    }
    send_request(request, HERD_NOTIFY_SUBSCRIBE, listener->feed->head, buffer_bytes(&names));
    buffer_release(&names);
}

void listener_subscribe(struct listener *listener, struct bytes channels, struct notifier_request *request,
                        struct task *task)
{
    struct subscriptions *subscriptions = listener->subscriptions;
    for (struct reader reader = reader_of(channels); reader.left > 0 && listener->feed != NULL;)
        add_subscription(listener, read_text(&reader));
    begin(subscriptions, request, listener, task);
    limit_wait(request);
    bool has_asked = !list_is_empty(&subscriptions->unsent);
    if (!mailbox_is_open(&subscriptions->notifier) &&
        (has_asked ||
         mailbox_post(&subscriptions->process->supervisor, HERD_EVENT_NOTIFIER_WANTED, (struct bytes){0})))
        list_append(&subscriptions->unsent, &request->link);
    else
        send_subscription(request);
}

void listener_await_fence(struct listener *listener, struct notifier_request *request, struct task *task)
{
    begin(listener->subscriptions, request, listener, task);
    limit_wait(request);
}

void listener_write(const struct listener *listener, struct bytes channels, struct buffer *out)
{
    post(listener->subscriptions, HERD_NOTIFY_HOLD, listener->feed->head, channels);
    write_bytes(out, BODY_OF(listener->feed->head));
}

struct listener *listener_resume(struct subscriptions *subscriptions, struct task *task,
                                 struct bytes channels, struct reader *reader)
{
    struct herd_notify_request head;
    struct bytes written = read_bytes(reader, sizeof head);
    if (reader->failed)
        return NULL;
    memcpy(&head, written.data, sizeof head);
    struct listener *listener = listener_create(subscriptions, &head.pool, task);
    for (struct reader names = reader_of(channels); names.left > 0;)
        add_subscription(listener, read_text(&names));
    struct notifier_request *request = listener->resumption = memory_zeroed(sizeof *listener->resumption);
    begin(subscriptions, request, listener, task);
    head.ticket = request->node.hash;
    if (!post(subscriptions, HERD_NOTIFY_RESUME, head, channels))
        listener_give_trouble(listener, LISTENER_LOST);
    return listener;
}

void listener_name_database(const struct listener *listener, struct herd_pool_key *key)
{
    key->backend_id = listener->feed->head.pool.backend_id;
    memcpy(key->dbname, listener->feed->head.pool.dbname, sizeof key->dbname);
}

/* What the notifier sends. */

static struct listener *furthest_behind(struct subscriptions *subscriptions)
{
    struct listener *furthest = NULL;
    LIST_EACH (feed, &subscriptions->feeds) {
        LIST_EACH (link, &CONTAINER_OF(feed, struct subscribed_feed, link)->listeners) {
            struct listener *listener = CONTAINER_OF(link, struct listener, link);
            if (buffer_size(&listener->backlog) > (furthest != NULL ? buffer_size(&furthest->backlog) : 0))
                furthest = listener;
        }
    }
    return furthest;
}

/* Only what a listener has had a turn to take counts against the worker's limit. */
static void begin_turn(struct subscriptions *subscriptions)
{
    subscriptions->turn = subscriptions->process->loop.turns;
    subscriptions->queued_in_turn = 0;
    while (subscriptions->process->slot->backlog_bytes > WORKER_BACKLOG_MAX) {
        struct listener *furthest = furthest_behind(subscriptions);
        if (furthest == NULL)
            break;
        listener_give_trouble(furthest, LISTENER_BEHIND);
    }
}

static void queue(struct listener *listener, struct bytes messages)
{
    if (listener->trouble != LISTENER_WELL)
        return;
    write_bytes(&listener->backlog, messages);
    slot_of(listener)->backlog_bytes += messages.size;
    listener->subscriptions->queued_in_turn += messages.size;
    wake(listener);
    if (buffer_size(&listener->backlog) > LISTENER_BACKLOG_MAX)
        listener_give_trouble(listener, LISTENER_BEHIND);
}

static void fan_out(const struct channel *channel, struct bytes messages)
{
    if (channel == NULL)
        return;
    LIST_EACH (link, &channel->subscriptions) {
        struct subscription *subscription = CONTAINER_OF(link, struct subscription, in_channel);
        if (subscription->is_active)
            queue(subscription->listener, messages);
    }
}

static void take_fence(struct subscriptions *subscriptions, const struct subscribed_feed *feed,
                       const char *payload)
{
    struct notifier_request *request = request_with(subscriptions, strtoull(payload, NULL, 10));
    if (request == NULL || request->listener == NULL || request->listener->feed != feed)
        return;
    activate(request->listener);
    answer(request, ANSWER_GRANTED);
}

/* A run of one channel's notifications is copied at once. */
static void take_messages(struct subscriptions *subscriptions, const struct subscribed_feed *feed,
                          struct bytes messages)
{
    const struct channel *last = NULL;
    struct bytes run = {messages.data, 0};
    NOTIFICATIONS_EACH(each, messages)
    {
        const struct channel *channel = find_channel(feed, each.channel);
        if (channel != last) {
            fan_out(last, run);
            run = (struct bytes){each.message.data, 0};
        }
        last = channel;
        run.size += each.message.size;
        if (channel == NULL && strcmp(each.channel, subscriptions->fence_channel) == 0)
            take_fence(subscriptions, feed, each.payload);
    }
    fan_out(last, run);
}

/* A subscription that was on its way has opened another feed, so the listeners unsubscribe all the same. */
static void lose_feed(struct subscriptions *subscriptions, struct subscribed_feed *feed)
{
    LIST_EACH (link, &feed->listeners) {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        listener_give_trouble(listener, LISTENER_LOST);
        if (leave_feed(listener))
            break;
    }
    for (struct table_node *node = table_walk(&subscriptions->requests, NULL); node != NULL;) {
        struct notifier_request *request = CONTAINER_OF(node, struct notifier_request, node);
        node = table_walk(&subscriptions->requests, node);
        if (request->listener != NULL && request->listener->feed == NULL)
            answer(request, ANSWER_REFUSED);
    }
}

static void on_record(struct mailbox *mailbox, struct record *record)
{
    struct subscriptions *subscriptions = CONTAINER_OF(mailbox, struct subscriptions, notifier);
    struct herd_notify_reply reply;
    record_read_body(record, &reply, sizeof reply);
    if (subscriptions->turn != subscriptions->process->loop.turns)
        begin_turn(subscriptions);
    struct subscribed_feed *feed = find_feed(subscriptions, &reply.pool);
    struct notifier_request *request = request_with(subscriptions, reply.ticket);
    bool is_replay = record->type == HERD_NOTIFY_MESSAGES && reply.ticket != 0;
    if (feed != NULL && reply.feed != 0 && !is_replay) {
        feed->head.feed = reply.feed;
        feed->head.position = reply.position;
    }
    if (is_replay && request != NULL && request->listener != NULL)
        queue(request->listener, record->tail);
    else if (record->type == HERD_NOTIFY_MESSAGES && !is_replay && feed != NULL)
        take_messages(subscriptions, feed, record->tail);
    else if (record->type == HERD_NOTIFY_LOST && feed != NULL && reply.feed != 0)
        lose_feed(subscriptions, feed);
    else if (request != NULL && !is_replay)
        answer(request, record->type == HERD_NOTIFY_GRANTED ? ANSWER_GRANTED : ANSWER_REFUSED);
    mailbox->yields = subscriptions->queued_in_turn >= QUEUED_PER_TURN;
}

static void on_notifier_gone(struct mailbox *mailbox)
{
    struct subscriptions *subscriptions = CONTAINER_OF(mailbox, struct subscriptions, notifier);
    LIST_EACH (link, &subscriptions->feeds)
        lose_feed(subscriptions, CONTAINER_OF(link, struct subscribed_feed, link));
    while (subscriptions->requests.count > 0)
        answer(CONTAINER_OF(table_walk(&subscriptions->requests, NULL), struct notifier_request, node),
               ANSWER_REFUSED);
}

void subscriptions_connect(struct subscriptions *subscriptions, struct record *order)
{
    if (mailbox_is_open(&subscriptions->notifier) || order->fd_count == 0 ||
        !mailbox_open(&subscriptions->notifier, record_take_fd(order, 0)))
        return;
    while (!list_is_empty(&subscriptions->unsent))
        send_subscription(
            CONTAINER_OF(list_take_first(&subscriptions->unsent), struct notifier_request, link));
}

void subscriptions_init(struct subscriptions *subscriptions, struct process *process)
{
    *subscriptions = (struct subscriptions){.process = process};
    mailbox_init(&subscriptions->notifier, &process->loop, on_record, on_notifier_gone);
    list_init(&subscriptions->feeds);
    list_init(&subscriptions->unsent);
    (void)snprintf(subscriptions->fence_channel, sizeof subscriptions->fence_channel,
                   FENCE_CHANNEL_PREFIX "%016" PRIx64, random_u64());
}
