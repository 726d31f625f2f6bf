/* Giving a listener its backlog when it is between transactions, and ending one that has missed some. */
#pragma once
#include "relay/client.h"

/* The client may be closed. */
void delivery_review(struct client *client);
