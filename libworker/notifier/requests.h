/* What workers ask of the notifier. */
#pragma once
#include "notifier/state.h"

void notifier_take_request(struct subscriber *subscriber, const struct record *record);
