/* Making and freeing a worker's pools, and choosing the one that serves a login. */
#pragma once
#include "pool/pool.h"

void pools_init(struct pools *pools, struct process *process, struct connector *connector,
                struct mailbox *keeper);

void pools_configure(struct pools *pools);

/* Give every connection up, now or when it is released. */
void pools_leave(struct pools *pools);

/* Makes the pool if need be. NULL if there are too many pools. */
struct pool *pools_obtain(struct pools *pools, const struct herd_pool_key *key);

/* Where a login goes: to the least loaded backend that may serve it. */
struct herd_pool_key pools_route(struct pools *pools, const struct herd_login_names *names);

/* The pool of that route. NULL if there are too many pools. */
struct pool *pools_choose(struct pools *pools, const struct herd_login_names *names);

/* Keep the pool known to the keeper for a while, so that it is filled to its min_size. */
void pool_warm(struct pool *pool);
