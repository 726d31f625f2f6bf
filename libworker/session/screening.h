/* What a statement must pass before it is sent. Each function returns false if the message has to wait, or
 * has been given a refusal, and is called again when the client is next woken. */
#pragma once
#include "session/effects.h"
#include "session/exchange.h"

/* Leave to pin a server, if the statement may. */
MUST_CHECK bool screen_pins(struct client *client, struct effects effects);

/* A server, given the client's settings and reserved for this message. */
MUST_CHECK bool screen_server(struct client *client);

/* The messages that must go ahead of one of this type: statements that its SQL names, and the guard of
 * currval() and lastval(). */
MUST_CHECK bool screen_prelude(struct exchange *exchange, struct effects effects, struct bytes sql,
                               char type);

/* All of these, and a test pooler's verdict, for a Query or Bind. */
MUST_CHECK bool screen_statement(struct client *client, struct effects effects, struct bytes sql, char type);
