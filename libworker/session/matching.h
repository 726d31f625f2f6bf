/* Taking entries off the queue of replies, as the server answers or skips their messages. */
#pragma once
#include "session/pass.h"

/* The first entry is over, whatever its outcome. */
void matching_pop(struct exchange *exchange);

/* The first entry, `reply`, has succeeded. Returns the fate of the message that says so. */
enum fate matching_complete(struct exchange *exchange, const struct reply *reply);

/* The first entry has failed, so the server drops everything up to the next Sync. */
void matching_skip_to_sync(struct exchange *exchange);

/* Returns how many Syncs were sent during the COPY, which a server that reads them ignores. */
uint32_t matching_end_copy_in(struct exchange *exchange);
