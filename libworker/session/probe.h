/* Asking a server, between transactions, what the client has really left in its session. */
#pragma once
#include "session/exchange.h"

/* Whether there may be anything to ask. */
bool probe_is_due(const struct exchange *exchange);

/* Returns false if there is nothing after all. */
MUST_CHECK bool probe_start(struct exchange *exchange);

/* Take in a DataRow of the pooler's own statements. Returns false if it is malformed. */
MUST_CHECK bool probe_take_row(struct exchange *exchange, enum duty duty, struct bytes body);

/* Act on the answers. Returns false if the probe has been started again. */
MUST_CHECK bool probe_finish(struct exchange *exchange);
