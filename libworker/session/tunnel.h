/* Clients that are not pooled, whose bytes are only copied: replication connections to a server of their own,
 * and the admin database to the supervisor. */
#pragma once
#include "session/sessions.h"

void tunnel_admit(struct sessions *sessions, struct admission *admission);
void tunnels_close(struct sessions *sessions);
