/* Turning a lease into a connection that has logged in. */
#pragma once
#include "pool/server.h"

/* The connection joins the pool when it is ready. A failure is told to the keeper and the pool's waiters. */
void opening_start(struct pool *pool, const struct herd_lease *lease);

/* Replace a HELD server's process with a new one under the same lease, with these start-up parameters. Its
 * stream is not the holder's while `is_reopening`. Then the holder is called; after a failure, and always for
 * a connection that another worker relays, it finds the stream ended. */
void opening_reopen(struct server *server, struct bytes parameters);
