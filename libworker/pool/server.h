/* One server connection. server.c begins with the table of its moves. */
#pragma once
#include "io/pump.h"
#include "pool/pool.h"
#include "state/server_session.h"

enum server_state {
    SERVER_OPENING,
    SERVER_IDLE,
    SERVER_HELD, /* by an assignment, which alone may read from it, release it or close it */
    SERVER_LENT  /* another process has the lease; this one relays its TLS session */
};

/* Of a HELD server: see resting.h. */
enum server_rest {
    REST_NONE,
    REST_UNSETTLED, /* its holder has yet to find out what the client has left in it */
    REST_KEPT       /* it is settled, but its client is better off with it than with another */
};

/* From the least to the most that is lost with the server. */
enum keep_reason {
    KEEP_NONE,
    KEEP_SETTINGS, /* they name objects, and so may become impossible to replay */
    KEEP_SEQUENCES,
    KEEP_UNKNOWN,
    KEEP_LASTING
};

/* While it is LENT. */
struct lending {
    struct pump pump; /* near is the server, far the socket pair */
    struct server *server;
};

struct server {
    struct stream stream;
    struct pool *pool;
    struct herd_server_entry *entry;
    struct link link;
    struct link idle_link;
    enum server_state state;
    bool must_close; /* to be closed when released */
    bool is_reopening;
    uint8_t rest;                  /* enum server_rest */
    uint8_t keep;                  /* enum keep_reason */
    bool is_asked_for;             /* its holder has been woken to let go of it */
    uint32_t relayed_transactions; /* since it was borrowed */
    uint64_t kept_until_ns;        /* till then it is kept even in a full pool */
    struct application *user;      /* while it is HELD and not resting */
    uint64_t turn_began_ns;        /* 0 if its user has it without a turn */
    void *holder;
    void (*holder_ready)(void *holder); /* there may be input */
    void (*holder_wake)(void *holder);  /* call that later in this turn */
    struct buffer
        login; /* while it is reopened: its start-up parameters; after a refusal: the error's body */
    struct server_session session;
    struct connect_attempt *attempt;
    int connecting_fd; /* the attempt's socket, or -1 */
    struct lending *lending;
    struct herd_lease lease;
};

/* It starts as OPENING. Returns NULL, having given the lease up, if the board has no room. */
struct server *server_create(struct pool *pool, const struct herd_lease *lease);

/* Take over a connection, and `fd`. The caller gives it its state. Returns NULL if it has been closed
 * instead. */
struct server *server_receive(struct pool *pool, const struct herd_lease *lease, struct bytes session,
                              int fd);

/* Free the server and tell the keeper. `flags` are those of enum herd_lease_flag that say why. */
void server_close(struct server *server, uint32_t flags);

/* Likewise, without a word to the server, and with an error for the keeper to pass on. */
void server_close_with_error(struct server *server, uint32_t flags, struct bytes error);

/* Free a server whose lease is not this worker's to give up. */
void server_forget(struct server *server);

/* Make a held connection look to its holder as if the server had closed it. */
void server_abort(struct server *server);

void server_set_state(struct server *server, enum server_state state);
void server_show(struct server *server, enum herd_server_state state, uint64_t client_id);
void server_show_identity(struct server *server);

/* Take in a ParameterStatus. Returns false if it is malformed, or there are too many. */
MUST_CHECK bool server_note_parameter(struct server *server, struct bytes body);

/* Read what an idle server has sent. Returns false if it is unfit for a client. */
MUST_CHECK bool server_is_alive(struct server *server);

/* Close both sockets of one that is lent. */
void server_stop_lending(struct server *server);

void server_on_ready(struct stream *stream);
