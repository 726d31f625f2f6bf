/* Giving a server a client's settings, when the two meet. */
#pragma once
#include "session/exchange.h"

/* Begins the errand, unless the server needs nothing. */
void replay_start(struct exchange *exchange);
void replay_finish(struct exchange *exchange);

/* The errand has failed. Counts the attempt. */
MUST_CHECK bool replay_may_try_another_server(struct exchange *exchange);
