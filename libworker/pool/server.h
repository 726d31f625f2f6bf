/* One server connection, and what is known of its session. server.c begins with the table of its moves. */
#pragma once
#include "pool/pool.h"
#include "state/statement_cache.h"

enum server_state {
    SERVER_OPENING,
    SERVER_IDLE,
    SERVER_HELD, /* by an assignment, which alone may read from it, release it or close it */
    SERVER_LENT  /* another process has the lease; this one relays its TLS session */
};

#define UNNAMED_UNKNOWN UINT64_MAX

/* What a client may have left in a session besides its `state`. */
enum residue {
    RESIDUE_USED = 1,      /* some client has had it */
    RESIDUE_SEQUENCES = 2, /* currval() and lastval() may have values */
    RESIDUE_UNKNOWN = 4,   /* opaque code has run, so it is reset for the next client */
    RESIDUE_LASTING = 8,   /* no reset undoes it, so it serves no one else */
    RESIDUE_NAMED = 16     /* with the last: its process id stands for its client, who ends if it is ended */
};

/* All of this moves with the connection. */
struct server_session {
    struct parameters *defaults; /* as reported at login */
    struct state state;
    struct statement_cache statements;
    uint64_t unnamed;          /* the serial number of the unnamed statement; 0 if there is none */
    uint64_t internal_queries; /* see pipeline/internal.h */
    uint8_t residue;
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

struct server {
    struct stream stream;
    struct pool *pool;
    struct herd_server_entry *entry;
    struct link link;
    struct link idle_link;
    enum server_state state;
    bool doomed; /* to be closed when released */
    bool is_reopening;
    uint8_t rest;           /* enum server_rest */
    uint8_t keep;           /* enum keep_reason */
    bool is_asked_for;      /* its holder has been woken to let go of it */
    uint64_t kept_until_ns; /* till then it is kept even in a full pool */
    void *holder;
    void (*holder_ready)(void *holder); /* there may be input */
    void (*holder_wake)(void *holder);  /* call that later in this turn */
    struct buffer
        login; /* while it is reopened: its start-up parameters; after a refusal: the error's body */
    struct server_session session;
    struct dial *dial;
    int dialled_fd; /* the dial's socket, or -1 */
    struct lending *lending;
    struct herd_lease lease;
};

/* It starts as OPENING. Returns NULL, having given the lease up, if the board has no room. */
struct server *server_create(struct pool *pool, const struct herd_lease *lease);

/* Take over a connection that the keeper has granted. Takes `fd` over. */
void server_adopt(struct pool *pool, const struct herd_lease *lease, struct bytes session, int fd);

/* Likewise, but the caller gives it its state. Returns NULL if it has been closed instead. */
struct server *server_receive(struct pool *pool, const struct herd_lease *lease, struct bytes session,
                              int fd);

/* Give an idle connection to the keeper, or close it if that cannot be done. The server may be freed. */
void server_return(struct server *server);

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

void server_on_ready(struct stream *stream);

void server_session_clear(struct server_session *session);
void server_session_write(const struct server_session *session, struct buffer *out);
MUST_CHECK bool server_session_read(struct server_session *session, struct bytes bytes);
