/* How a connection leaves the authenticator. */
#pragma once
#include "io/stream.h"
#include "pgherd/leases.h"
#include "pgherd/records.h"

enum admission_kind {
    ADMIT_POOLED,
    ADMIT_REPLICATION, /* `parameters` includes "replication" */
    ADMIT_ADMIN        /* a listed admin user, for the database "pgherd" or "pgbouncer" */
};

/* Valid during the call. AuthenticationOk is in the stream's `out`, not yet flushed, so that the start-up
 * response can share its packet; anything that the client has sent ahead is in `in`. */
struct admission {
    enum admission_kind kind;
    struct stream *stream; /* the handler takes it with stream_move() */
    struct herd_peer peer;
    struct herd_login_names names;
    uint16_t protocol_minor; /* as negotiated: 0 or 2 */
    /* The client's start-up settings as "name\0value\0", in the order that PostgreSQL would apply them, with
     * `options` split into its settings. Without user, database and protocol options. */
    struct bytes parameters;
};

struct authenticator_handlers {
    void (*admitted)(void *context, struct admission *admission);
    /* The handler takes the stream with stream_move(), and closes it when the cancel has been served. */
    void (*cancel_requested)(void *context, struct stream *stream, const struct herd_cancel *cancel);
    void (*turned_away)(void *context); /* it failed or left, and has been closed */
};
