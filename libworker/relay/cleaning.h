/* Ending what a client that has gone was running, so that its server can be made fit for others. When in
 * doubt, the server is closed. */
#pragma once
#include "relay/assignment.h"
#include "session/cleanup.h"

/* Call while the assignment still has its client, whose session it takes over. */
void cleaning_start(struct assignment *assignment);

/* Ask before each read from the server. A lost connection fails a transaction whose result is long, so that
 * must not be drained ahead of a cancel. */
MUST_CHECK bool cleaning_admits_read(struct assignment *assignment);

/* `is_quiet` says that every reply is in, and no cancel is on its way. */
enum cleanup_outcome cleaning_advance(struct assignment *assignment, bool is_quiet);
