/* A client's input, message by message, as far as it can go. */
#pragma once
#include "relay/client.h"

/* Safe to call after any change. The client may be closed. */
void upstream_run(struct client *client);
