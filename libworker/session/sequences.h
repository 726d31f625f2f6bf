/* Keeping one client's currval() and lastval() from the next. A client that is known to use them has the
 * server's values discarded when it takes the server; for others, the statement that shows it is guarded. */
#pragma once
#include "session/exchange.h"

/* The client has just been given its server. May write to the batch of the replay. */
void sequences_meet_server(struct exchange *exchange);

/* Those of a statement's effects, and of the statements that it executes, which call for the guard. */
uint32_t sequences_used_by(const struct client *client, struct effects effects);

/* Goes ahead of the client's pending message, which runs `sql` and has these `uses`. */
void sequences_guard(struct exchange *exchange, enum audience audience, struct bytes sql, uint32_t uses);
