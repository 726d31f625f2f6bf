/* A worker's side of the lease protocol (pgherd/leases.h). */
#pragma once
#include "pool/pool.h"

/* Act on a record from the keeper. */
void leases_handle(struct pools *pools, struct record *record);

/* The keeper is gone: its recalls lapse, and its answers will not come. */
void leases_keeper_lost(struct pools *pools);

/* Tell a new keeper of all that this worker holds and wants. */
void leases_declare(struct pools *pools);
