/* A client's state as the board shows it, and the time limit of each state. */
#pragma once
#include "relay/client.h"

/* Bring both up to date. Safe to call after any change. */
void deadlines_review(struct client *client);

void deadlines_on_reminder(struct timer *timer);
