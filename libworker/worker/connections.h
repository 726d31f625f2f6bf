/* A connection's way through a worker: from the acceptor to the authenticator to the sessions, counted in and
 * out. */
#pragma once
#include "worker/state.h"

/* Create those three. They need settings, so this waits for the first. */
void connections_init(struct worker *worker);

/* Take in a client that comes from another worker, or send it on if this one is leaving too. */
void connections_adopt(struct worker *worker, struct record *order);
