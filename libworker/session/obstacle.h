/* Telling a waiting client what is in its way, and the remedy. */
#pragma once
#include "session/client.h"

/* The client goes on waiting. */
void obstacle_give_notice(struct client *client);

/* Its pending message is refused. */
void obstacle_end_wait(struct client *client);
