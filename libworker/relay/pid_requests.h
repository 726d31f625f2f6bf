/* Finding the server process behind the id that a statement knows a client by. That client, in whichever
 * worker, is given a server if it has none, and keeps it for a moment. The process then serves no one else,
 * so that a signal which comes late can miss, but never hit another client. */
#pragma once
#include "relay/assignment.h"

/* Returns false while the statement waits for the answers. */
MUST_CHECK bool pid_requests_resolve(struct client *client, const struct request *request);

/* A CANCEL_CLIENT or CANCEL_ANSWERED has come. Returns false if it is about a cancel request. */
MUST_CHECK bool pid_requests_take(struct relay *relay, const struct record *record);
