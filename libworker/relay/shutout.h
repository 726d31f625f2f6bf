/* Keeping out the clients of an application, user or database that an operator has disabled. */
#pragma once
#include "relay/client.h"

/* Returns true, having written a FATAL to `out`, if a new client must not come in. */
bool shutout_refuses(const struct herd_settings *settings, const struct herd_login_names *names,
                     const char *application, struct buffer *out);

/* Whether one that is connected must go. */
bool shutout_disconnects(const struct client *client);
