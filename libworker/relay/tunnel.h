/* Clients that are not pooled, whose bytes are only copied: replication connections to a server of their own,
 * and the admin database to the supervisor. */
#pragma once
#include "auth/handlers.h"
#include "relay/relay.h"

void tunnel_admit(struct relay *relay, struct admission *admission);
void tunnels_close(struct relay *relay);
