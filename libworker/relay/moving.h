/* Sending an idle client to another worker, by way of the supervisor, with all that it has in its session,
 * and with its server if it holds one. The other may be of a later release, so the format only grows at its
 * ends. */
#pragma once
#include "relay/client.h"

/* Returns false if the client cannot move now. Otherwise it is closed here. */
bool moving_send_away(struct client *client);

void moving_shed(struct relay *relay, uint64_t count);

/* Have a share of the clients that are at work leave at the ends of their transactions. */
void moving_shed_busy(struct relay *relay, uint64_t percent);

/* Take in the client of an ORDER_ADOPT_CLIENT, which has been counted. */
void moving_adopt(struct relay *relay, struct record *record);
