/* From authentication to a client's first ReadyForQuery. */
#pragma once
#include "auth/handlers.h"
#include "relay/assignment.h"

void startup_admit(struct relay *relay, struct admission *admission);

/* Answer the client from what is remembered, or see to it that a server is asked. */
void startup_advance(struct client *client);

/* Ask the server, which owes nothing. Returns true once the client has been answered. */
MUST_CHECK bool startup_learn(struct assignment *assignment);
