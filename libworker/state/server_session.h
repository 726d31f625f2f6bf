/* What is known of a server connection's session. */
#pragma once
#include "state/lookup_cache.h"
#include "state/proof.h"
#include "state/state.h"
#include "state/statement_cache.h"

#define UNNAMED_UNKNOWN UINT64_MAX

/* What a client may have left in a session besides its `state`. */
enum residue {
    RESIDUE_USED = 1,      /* some client has had it */
    RESIDUE_SEQUENCES = 2, /* currval() and lastval() may have values */
    RESIDUE_UNKNOWN = 4,   /* opaque code has run, so it is reset for the next client */
    RESIDUE_LASTING = 8,   /* no reset undoes it, so it serves no one else */
    RESIDUE_NAMED = 16     /* with the last: its process id stands for its client, who ends if it is ended */
};

/* See session/watch.h. */
struct relation_watch {
    struct proof proof;
    uint64_t list; /* the stamp of the last addition that it names */
    uint64_t renew_ns;
};

/* All but `watch` and `lookups` moves with the connection. */
struct server_session {
    struct parameters *defaults; /* as reported at login */
    struct state state;
    struct statement_cache statements;
    uint64_t unnamed;          /* the serial number of the unnamed statement; 0 if there is none */
    uint64_t internal_queries; /* see pipeline/internal.h */
    uint64_t logged_in_ns;
    uint8_t residue;
    struct relation_watch watch;
    struct lookup_cache lookups;
};

void server_session_clear(struct server_session *session);
void server_session_write(const struct server_session *session, struct buffer *out);
MUST_CHECK bool server_session_read(struct server_session *session, struct bytes bytes);
