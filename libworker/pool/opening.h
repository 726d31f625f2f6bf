/* Turning budget into a connection that has logged in. */
#pragma once
#include "pool/pool.h"

/* The connection joins the pool when it is ready. A failure is told to the keeper and the pool's waiters. */
void opening_start(struct pool *pool, const struct herd_lease *lease);
