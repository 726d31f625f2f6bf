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

/* `quiet` says that every reply is in, and no cancel is on its way. */
enum cleaning_outcome cleaning_advance(struct exchange *exchange, bool quiet);
