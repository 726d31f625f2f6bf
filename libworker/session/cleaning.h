/* Making a server fit for others after its client has gone. When in doubt, it is closed. */
#pragma once
#include "session/exchange.h"

enum cleaning_outcome {
    CLEANING_CONTINUES,
    CLEANING_DONE,
    CLEANING_FAILED
};

/* Call while the exchange still has its client. */
void cleaning_start(struct exchange *exchange);

/* Ask before each read from the server. A lost connection fails a transaction whose result is long, so that
 * must not be drained ahead of a cancel. */
MUST_CHECK bool cleaning_admits_read(struct exchange *exchange);

/* `quiet` says that every reply is in, and no cancel is on its way. */
enum cleaning_outcome cleaning_advance(struct exchange *exchange, bool quiet);
