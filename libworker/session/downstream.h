/* A server's output, message by message: matched with the replies that are owed, and passed on or kept. */
#pragma once
#include "session/exchange.h"

/* Read and relay what has come. Sets `lost` if the server is gone or breaks the protocol; may close the
 * client. */
void downstream_run(struct exchange *exchange);

void downstream_send_held_ready(struct exchange *exchange);
