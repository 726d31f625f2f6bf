/* Telling a waiting client what is in its way, and the remedy. */
#pragma once
#include "relay/client.h"

/* The client goes on waiting. */
void wait_reason_give_notice(struct client *client);

/* Its pending message is refused. */
void wait_reason_end_wait(struct client *client);
