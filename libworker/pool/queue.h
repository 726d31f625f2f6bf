/* Matching a worker's waiting clients, in order, with its idle servers. */
#pragma once
#include "pool/server.h"

/* Returns an idle server, now HELD, preferring one that has the waiter's state already.
 * Otherwise the waiter joins the queue, as of its `since_ns`, and NULL is returned. */
struct server *queue_take(struct pool *pool, struct waiter *waiter);

/* Take a waiter off whichever of the pool's queues it is on. */
void queue_withdraw(struct pool *pool, struct waiter *waiter);

/* Send waiters to ask for a turn, or those that have asked on to a server, if that has changed for them. */
void queue_follow_metering(struct pool *pool);

/* A client is done with this server. It goes to the next waiter or the keeper, idles, or is closed. */
void queue_release(struct server *server);

/* Likewise for a new one, which serves a waiter before any recall. */
void queue_add_server(struct server *server);

/* Serve whoever can be served, and return what is recalled. Safe to call after any change. */
void queue_serve(struct pool *pool);

/* When a server that stays unused has been so for too long, or is too old. */
uint64_t queue_idle_deadline(const struct server *server);

/* Close or return the idle servers that should not be kept. */
void queue_review_idle(struct pool *pool);

/* Under pool.shuffle, make way for a different connection if the oldest waiter will have none of the idle. */
void queue_break_shuffle_wait(struct pool *pool);

void queue_login_failed(struct pool *pool, enum connect_outcome outcome, struct bytes error);

/* Whether a client that could go on with its server should let go of it between transactions. */
static inline bool queue_wants_server(const struct server *server)
{
    const struct pool *pool = server->pool;
    return pool->entry->waiting > 0 || pool->recall.idle > 0 || pool->recall.next > 0 || server->must_close ||
           !pool_rules_keep(&pool->rules, server->lease.opened_ns);
}
