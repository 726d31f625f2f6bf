/* Putting start-up settings back in the middle of a Query. Its later statements would otherwise run under the
 * server's defaults, and a Query cannot be sent in parts without changing what an error rolls back. So a
 * statement of ours is added to the text after each RESET, and its result is kept from the client. */
#pragma once
#include "session/exchange.h"

/* Call it when the Query's effects have been noted. Returns false, having written nothing, if the text needs
 * no addition; otherwise the Query is in the server's output. */
MUST_CHECK bool splice_send(struct exchange *exchange, struct bytes sql);

/* Whether this reply to a spliced Query is to one of our statements. */
bool splice_owns_reply(struct exchange *exchange, char type, struct bytes body);
