/* From authentication to a client's first ReadyForQuery. */
#pragma once
#include "session/exchange.h"

void greeting_admit(struct sessions *sessions, struct admission *admission);

/* Greet the client from what is remembered, or see to it that a server is asked. */
void greeting_advance(struct client *client);

/* The server has accepted the client's start-up settings. */
void greeting_learn(struct exchange *exchange);
