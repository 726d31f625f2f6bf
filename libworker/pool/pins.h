/* Permits to pin a server. The keeper counts them over all workers, so that pool.max_pinned holds. */
#pragma once
#include "pool/pool.h"

/* Returns true if one is given at once. Otherwise the waiter is queued for it. */
MUST_CHECK bool pins_ask(struct pool *pool, struct waiter *waiter);

/* Count a pin that has come about without one. */
void pins_force(struct pool *pool);
void pins_give_up(struct pool *pool);

void pins_granted(struct pool *pool);
void pins_waiter_left(struct pool *pool);
void pins_declare(struct pool *pool);
