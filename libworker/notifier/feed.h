/* One database's listening connection. It is opened for the first subscriber, replaced without a gap when it
 * is too old, and closed after the last. */
#pragma once
#include "notifier/channels.h"

struct feed;

struct listening_connection {
    struct feed *feed;
    struct connect_attempt *attempt;
    struct stream stream;
    uint64_t opened_ns;
    uint32_t queries;    /* unanswered */
    struct buffer setup; /* SQL for its first */
    bool has_passed_fence;
};

struct feed {
    struct link link;
    struct notifier *notifier;
    struct herd_pool_key login;
    struct channels channels;
    struct listening_connection *current;
    struct listening_connection *successor;
    uint64_t fences;       /* sent; the last is the successor's, if that has had a query */
    bool is_changing;      /* to the successor, so nothing else is sent */
    uint64_t renew_ns;     /* no successor is opened earlier */
    struct buffer sql;     /* for the next query */
    struct buffer waiting; /* requests that the next query answers */
    struct buffer sent;
    struct task task;
    uint64_t tidy_ns;
    struct timer timer;
};

/* NULL if there is none. */
struct feed *feed_find(struct notifier *notifier, const struct herd_pool_key *pool);
struct feed *feed_open(struct notifier *notifier, const struct herd_pool_key *pool);

struct channel *feed_listen(struct feed *feed, const char *name);

/* Answer once the server has caught up, with the commands so far and with its notifications. */
void feed_await(struct feed *feed, struct subscriber *subscriber, uint64_t ticket);

void feed_forget_subscriber(struct feed *feed, const struct subscriber *subscriber);

/* The settings have changed. The feed may be freed. */
void feed_review(struct feed *feed);

/* Tell the supervisor which backends have listening connections. */
void feeds_report(struct notifier *notifier);
