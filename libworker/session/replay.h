/* Giving a server a client's settings: when they meet, and again after a RESET, which on a pooled connection
 * knows nothing of the client's start-up values. */
#pragma once
#include "session/exchange.h"

/* role and session_authorization, which RESET ALL leaves alone. */
bool setting_is_identity(const char *name);

/* Begins the errand, unless the server needs nothing. */
void replay_start(struct exchange *exchange);
void replay_finish(struct exchange *exchange);

/* Whether the errand's error is about a start-up setting, so that no other server would do better. */
bool replay_error_is_clients(const struct exchange *exchange);

static inline bool restore_is_due(const struct exchange *exchange)
{
    return notes_have_resets(&exchange->notes) && !exchange->batch_open && exchange->status != 'E';
}

/* Returns false if nothing needs to be put back after all. */
MUST_CHECK bool restore_start(struct exchange *exchange);

/* Likewise in the middle of a batch, ahead of the client's next message. */
void restore_within_batch(struct exchange *exchange);
