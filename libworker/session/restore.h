/* Putting a client's start-up settings back after a RESET, which on a pooled connection knows nothing of
 * them. */
#pragma once
#include "session/exchange.h"

static inline bool restore_is_due(const struct exchange *exchange)
{
    return notes_have_resets(&exchange->notes) && !exchange->batch_open && exchange->status != 'E';
}

/* Returns false if nothing needs to be put back after all. */
MUST_CHECK bool restore_start(struct exchange *exchange);

/* Likewise in the middle of a batch, ahead of the client's next message. */
void restore_within_batch(struct exchange *exchange);
