/* What workers and the notifier say to each other. A feed is the notifications of one database on one
 * backend, in commit order. Channel names and payloads are in the server's encoding. */
#pragma once
#include "pgherd/types.h"

enum herd_notify_record {
    /* To the notifier: herd_notify_request; tail: terminated channel names. Both are answered. */
    /* The answer follows all that was committed before the request, and comes once the server listens. */
    HERD_NOTIFY_SUBSCRIBE = 0x601,
    /* For a listener from another worker. What it has missed since `position` is sent under its ticket. */
    HERD_NOTIFY_RESUME = 0x602,
    /* Likewise, but not answered. */
    HERD_NOTIFY_UNSUBSCRIBE = 0x603,
    HERD_NOTIFY_HOLD = 0x604, /* keep listening for a while: a listener is on its way to another worker */

    /* From it: herd_notify_reply. */
    HERD_NOTIFY_GRANTED = 0x681,
    HERD_NOTIFY_REFUSED = 0x682,
    HERD_NOTIFY_MESSAGES =
        0x683, /* tail: NotificationResponse messages; for all subscribers if there is no ticket */
    HERD_NOTIFY_LOST = 0x684 /* the feed has ended, and with it all of its subscriptions */
};

struct herd_notify_request {
    struct herd_pool_key pool; /* its user is one that the notifier may log in as */
    uint64_t ticket;
    uint64_t feed;
    uint64_t position;
};

struct herd_notify_reply {
    struct herd_pool_key pool; /* only its backend and dbname */
    uint64_t ticket;
    uint64_t feed;     /* random, and not 0 unless there is none */
    uint64_t position; /* how many notifications the feed has had */
};
