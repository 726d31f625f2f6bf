/* A worker's listeners, and its mailbox to the notifier. notifier/README.md describes the whole. */
#pragma once
#include "base/table.h"
#include "pgherd/notifications.h"
#include "protocol/notification.h"
#include "shared/process.h"

enum {
    LISTENER_CHANNELS_MAX = 1024,
    LISTENER_BACKLOG_MAX = 16 * 1024 * 1024,
    WORKER_BACKLOG_MAX = 512 * 1024 * 1024
};

struct subscriptions {
    struct process *process;
    struct mailbox notifier;
    struct link feeds;
    struct table requests;
    struct link unsent; /* requests that wait for the mailbox */
    uint64_t last_ticket;
    uint64_t turn;         /* of the loop, in which notifications last came */
    size_t queued_in_turn; /* bytes, over all listeners */
    char fence_channel[FENCE_CHANNEL_SIZE];
};

enum listener_trouble {
    LISTENER_WELL,
    LISTENER_LOST,   /* it may have missed some */
    LISTENER_BEHIND, /* past a limit on the backlog */
    LISTENER_UNTRANSLATABLE
};

enum notifier_answer {
    ANSWER_AWAITED = 1,
    ANSWER_GRANTED,
    ANSWER_REFUSED
};

/* Zeroed, it has not been made. */
struct notifier_request {
    struct table_node node; /* its hash is the ticket */
    struct link link;
    struct timer patience;
    struct subscriptions *subscriptions;
    struct listener *listener; /* or NULL */
    struct task *task;         /* is scheduled when the answer is there */
    uint8_t answer;
};

struct listener {
    struct link link;
    struct subscriptions *subscriptions;
    struct subscribed_feed *feed; /* NULL once that is lost */
    struct task *task;            /* is scheduled when there is news */
    struct link channels;
    struct buffer backlog; /* NotificationResponse messages */
    size_t before_fence;   /* how much of that came ahead of its last fence */
    struct notifier_request *resumption;
    uint8_t trouble;
};

void subscriptions_init(struct subscriptions *subscriptions, struct process *process);

/* An ORDER_NOTIFIER has come. */
void subscriptions_connect(struct subscriptions *subscriptions, struct record *order);

/* Ask to be told when all that has been committed in the pool's database has come. */
void subscriptions_catch_up(struct subscriptions *subscriptions, const struct herd_pool_key *pool,
                            struct notifier_request *request, struct task *task);

/* Safe to call at any time; it leaves the request zeroed. */
void request_withdraw(struct notifier_request *request);

/* Lists of channels are terminated names. */
struct listener *listener_create(struct subscriptions *subscriptions, const struct herd_pool_key *pool,
                                 struct task *task);
void listener_free(struct listener *listener);

/* Have the feed listen to these. The listener gets none of them yet. */
void listener_subscribe(struct listener *listener, struct bytes channels, struct notifier_request *request,
                        struct task *task);

/* From a fence on, it gets all that it has subscribed to. The fence's payload is the request's ticket in
 * decimal. */
void listener_await_fence(struct listener *listener, struct notifier_request *request, struct task *task);

/* Drop its other channels, and what they have in its backlog. */
void listener_keep_only(struct listener *listener, struct bytes channels);

/* Take this much off its backlog. */
void listener_consume(struct listener *listener, size_t size);

/* Takes `messages` over. */
void listener_replace_backlog(struct listener *listener, struct buffer messages);

/* It gets nothing more, and its task is to end it. */
void listener_give_trouble(struct listener *listener, enum listener_trouble trouble);

/* For a listener that goes to another worker with an empty backlog, and for its arrival. */
void listener_write(const struct listener *listener, struct bytes channels, struct buffer *out);
struct listener *listener_resume(struct subscriptions *subscriptions, struct task *task,
                                 struct bytes channels, struct reader *reader);

/* Put its feed's backend and dbname into `key`. */
void listener_name_database(const struct listener *listener, struct herd_pool_key *key);

bool channels_include(struct bytes channels, const char *name);
uint32_t channels_count(struct bytes channels);
