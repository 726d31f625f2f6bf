/* When a worker stops taking clients, and when it may exit. */
#pragma once
#include "worker/state.h"

void retirement_init(struct worker *worker);

/* Act on workers.idle_timeout, and on workers.retire_after_clients. Safe to call after any change. */
void retirement_review_idleness(struct worker *worker);
void retirement_review_wear(struct worker *worker);

void retirement_take_order(struct worker *worker, const struct record *order);

/* The supervisor is gone: drain, within the time limit for that. */
void retirement_begin_orphaned(struct worker *worker);

/* Takes the last steps as they fall due, so call it at each turn. Returns true once nothing is left. */
bool retirement_is_complete(struct worker *worker);
