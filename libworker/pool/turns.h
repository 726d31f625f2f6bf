/* Waiting for an application's turn. It comes before the queue for a server, which turns keep short.
 *
 * Only the clients of a metered application need one. The keeper grants them, for a slice of time in which
 * they pass from client to client. */
#pragma once
#include "pool/applications.h"

void turns_ask_if_divided(struct pool *pool);

/* Whether a client of the application needs a turn for the server that it is about to take. The keeper would
 * not otherwise hear of a burst until it had taken every server that the worker has. */
static inline bool turns_are_needed(const struct application *application)
{
    struct pool *pool = application->pool;
    if (pool->application_count > 1 && !pool->is_divided && application->entry->servers > 0 &&
        pool->entry->idle_servers == 1 && pool_now(pool) >= pool->ask_if_divided_ns)
        turns_ask_if_divided(pool);
    return application_is_metered(application);
}

static inline bool turns_has_usable(const struct waiter *waiter)
{
    return waiter->turn_ns != 0 && pool_is_open(waiter->application->pool);
}

/* Returns false if it has no turn, and has joined its application's queue as of its `since_ns`. */
bool turns_ask(struct waiter *waiter);

/* It has been taken off that queue. */
void turns_waiter_left(struct waiter *waiter);

/* Give up the turn that it has not used, if any. */
void turns_give_up(struct waiter *waiter);

/* Time from the first to the second is the waiter's application's, and uses up its turn if it has one. Each
 * does nothing if it is so already. */
void turns_begin_use(struct waiter *waiter, struct server *server);
void turns_end_use(struct server *server);

/* Whether a client that never pauses should do so now. */
static inline bool turns_are_over(const struct server *server)
{
    return server->user != NULL && application_is_metered(server->user) &&
           pool_now(server->pool) >= server->user->slice_ends_ns;
}

/* `pool` is NULL if it has been forgotten. */
void turns_granted(struct pools *pools, struct pool *pool, const struct herd_turn_grant *grant);

/* Call it when applications may have become metered, or ceased to be. */
void turns_review(struct pool *pool);

/* Report at once what one application holds and wants, or each. */
void turns_report(struct application *application);
void turns_declare(struct pool *pool);
