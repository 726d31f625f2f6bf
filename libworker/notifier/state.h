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
    uint64_t behind_since_ns; /* or 0 */
};
