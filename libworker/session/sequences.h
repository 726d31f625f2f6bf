/* Keeping one client's currval() and lastval() from the next. A client that is known to use them has the
 * server's values discarded when it takes the server; this is for the statement that first shows it. */
#pragma once
#include "session/exchange.h"

/* Goes ahead of the client's pending message, which runs `sql`. */
void sequences_guard(struct exchange *exchange, enum audience audience, struct bytes sql);
