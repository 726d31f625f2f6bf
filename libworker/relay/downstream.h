/* A server's output, message by message, as fast as the client takes it. */
#pragma once
#include "relay/assignment.h"

/* Read and relay what has come. Sets `lost` if the server is gone or breaks the protocol; may close the
 * client. */
void downstream_run(struct assignment *assignment);
