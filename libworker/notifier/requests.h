/* What workers ask of the notifier. */
#pragma once
#include "notifier/state.h"

void notifier_take_request(struct subscriber *subscriber, const struct record *record);

/* Call after each turn of the loop. */
void notifier_serve_deferred(struct subscriber *subscriber);
