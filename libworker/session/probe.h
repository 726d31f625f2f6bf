/* Asking a server, between transactions, which settings and pins its client has really left in it. */
#pragma once
#include "session/session.h"

/* Returns true if there is nothing to ask, or all has been answered. The client's state and the server's are
 * then up to date with the session's changes. */
MUST_CHECK bool probe_settle(struct session *session);

/* Whether there may be anything to ask. */
bool probe_is_due(const struct session *session);

void probe_release(struct session *session);
