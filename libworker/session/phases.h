/* An exchange's state machine, from its beginning to its end.
 *
 *   begin --> RELAYING --> released, when all is answered and nothing pins it
 *              ^    |
 *              +----+-- REPLAYING, PRELUDE, RESTORING, PROBING or SYNCING: an errand, for which the client
 * waits
 *
 *   any phase --client gone--> CLEANING --> released or closed
 *
 * Only exchange_run() moves it on from an errand or ends it, so all other code can count on it to stay. */
#pragma once
#include "session/exchange.h"

/* Pair a client with a HELD server. Nothing is flushed. */
void exchange_begin(struct client *client, struct server *server);

/* Begin and end one without a word to the server, which stays HELD, as for a move between workers. */
struct exchange *exchange_attach(struct client *client, struct server *server);
struct server *exchange_detach(struct exchange *exchange);

/* Read from the server, and take whatever step is due. The exchange may end. */
void exchange_run(struct exchange *exchange);

/* The client is going: the server will be cleaned, or closed. */
void exchange_abandon(struct exchange *exchange);

/* Call when the errand's first messages have been written, or before; nothing is flushed. */
void exchange_begin_errand(struct exchange *exchange, enum exchange_phase phase);

/* It has turned out to need no message. */
void exchange_drop_errand(struct exchange *exchange);

/* Send the Sync that the client has not; only if exchange_has_only_prepared(). */
void exchange_end_open_batch(struct exchange *exchange);
