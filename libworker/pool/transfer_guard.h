/* Answering for a connection that has been sent away with its client, until the keeper knows its new holder.
 *
 * The server stays HELD here meanwhile, and is neither read nor written. So it is counted, it is declared to
 * any new keeper, and this worker does not exit. The guard is a socket pair whose far end travels with the
 * client: it closes when the keeper has read the new holder's declaration, or when the client is lost. */
#pragma once
#include "pool/server.h"

struct transfer_guard;

/* Returns NULL if there are no descriptors for it. The far end is the caller's to send and close. */
struct transfer_guard *transfer_guard_create(struct loop *loop, int *far_end);

/* For a client that stays after all. */
void transfer_guard_free(struct transfer_guard *guard);

/* Take over a server that has been sent, and its client's pin permit. */
void transfer_guard_begin(struct transfer_guard *guard, struct server *server, bool has_pin_permit);

/* In the new worker: become the lease's holder. `far_end` stays the caller's. */
void transfer_guard_relieve(struct server *server, int far_end);
