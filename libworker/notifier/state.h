/* What the parts of the notifier share. */
#pragma once
#include "connect/connect.h"
#include "pgherd/notifications.h"

struct notifier {
    struct process process;
    struct connector connector;
    struct link subscribers;
    struct link feeds;
    bool is_retiring; /* it is of an earlier release, and exits once it has no feed */
};

/* A worker. */
struct subscriber {
    struct link link;
    struct notifier *notifier;
    struct mailbox mailbox;
    struct buffer batch;      /* of the feed that is being read */
    struct buffer deferred;   /* its requests that wait until it is no longer behind */
    uint64_t behind_since_ns; /* without taking anything; or 0 */
    size_t behind_by;         /* the mailbox's backlog at the last look */
};

/* Then no feed is read, so that the rest waits in the server's queue. */
static inline bool subscriber_is_behind(const struct subscriber *subscriber)
{
    return subscriber->mailbox.backlog_bytes >= (size_t)4 * 1024 * 1024;
}
