/* Acting on what workers send (pgherd/leases.h). */
#pragma once
#include "keeper/state.h"

void request_handle(struct member *member, struct record *request);
