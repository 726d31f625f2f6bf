/* Setting the relay up, and what concerns all of its clients at once. */
#pragma once
#include "relay/relay.h"

void relay_init(struct relay *relay, struct process *process, struct connector *connector,
                struct mailbox *keeper, void (*connection_closed)(struct relay *));

void relay_configure(struct relay *relay);

void relay_depart(struct relay *relay, enum departure departure);
