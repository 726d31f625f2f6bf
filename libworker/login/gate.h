/* Everything between accept() and an authenticated client: the start-up packet, TLS, authentication, and the
 * limits on strangers. Each connection given to gate_enter() ends in exactly one of the three handlers. */
#pragma once
#include "board/process.h"
#include "io/stream.h"
#include "pgherd/leases.h"

struct gate;

enum admission_kind {
    ADMIT_POOLED,
    ADMIT_REPLICATION, /* `parameters` includes "replication" */
    ADMIT_ADMIN        /* a listed admin user, for the database "pgherd" or "pgbouncer" */
};

/* Valid during the call. AuthenticationOk is in the stream's `out`, not yet flushed, so that the greeting can
 * share its packet; anything that the client has sent ahead is in `in`. */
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

struct gate_handlers {
    void (*admitted)(void *context, struct admission *admission);
    /* The handler takes the stream with stream_move(), and closes it when the cancel has been served. */
    void (*cancel_requested)(void *context, struct stream *stream, const struct herd_cancel *cancel);
    void (*turned_away)(void *context); /* it failed or left, and has been closed */
};

struct gate *gate_create(struct process *process, const struct gate_handlers *handlers, void *context);
void gate_configure(struct gate *gate);

/* A record of HERD_FAMILY_LOGIN has come from the supervisor. */
void gate_handle(struct gate *gate, struct record *record);

/* Takes `fd` over. */
void gate_enter(struct gate *gate, int fd, const struct herd_peer *peer);

/* The pooler is shutting down: close connections that are silent, and answer logins with 57P03. */
void gate_drain(struct gate *gate);

/* What lets this worker log in to servers as `user`, for a client that moves to another. */
void gate_export_keys(struct gate *gate, const char *user, struct buffer *out);
void gate_import_keys(struct gate *gate, const char *user, struct bytes keys);
