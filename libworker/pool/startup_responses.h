/* What the server has said to a set of start-up settings, remembered so that a login need take no server.
 * Each worker keeps a few for each pool, and shares them through the keeper. */
#pragma once
#include "pool/pool.h"
#include "state/server_session.h"

struct startup_response {
    struct link link;
    struct parameters *asked;    /* the start-up settings as a client spelled them */
    struct parameters *settings; /* and as the server does */
    struct parameters *resets;   /* see `defaults` in state/client_session.h */
    struct parameters *reported;
    uint64_t learned_ns;
};

const struct startup_response *startup_responses_find(struct pool *pool, const struct parameters *asked);

/* Ask the keeper. Returns false if there is none to ask; otherwise the waiter is queued for the answer. */
MUST_CHECK bool startup_responses_ask(struct pool *pool, struct waiter *waiter,
                                      const struct parameters *asked);

/* Take in the keeper's answer, and pass it on to the waiter that asked. An empty memo means "none". */
void startup_responses_answered(struct pool *pool, struct bytes memo);

/* Remember the state of a server that has just been given `asked`. */
void startup_responses_learn(struct pool *pool, const struct server_session *session,
                             struct parameters *asked, struct parameters *resets);

/* Forget all if this server is the newest yet and reported other values at login, as after ALTER DATABASE ...
 * SET.
 */
void startup_responses_note_defaults(struct pool *pool, const struct server_session *session,
                                     uint64_t opened_ns);

/* Tell a new keeper, so that workers which come later need no server for a login either. */
void startup_responses_declare(struct pool *pool);

void startup_responses_clear(struct pool *pool);
