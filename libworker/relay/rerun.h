/* Beginning a transaction again on the primary, when its standby cannot serve it.
 *
 * Until the client has seen the result of any work, its messages are recorded and the replies to a batch are
 * held. To begin again, the record is put back into its input. The replies that it has had already, as to its
 * BEGIN, are not sent twice. */
#pragma once
#include "relay/pass.h"

enum {
    RERUN_HELD_MAX_BYTES = 64 * 1024
};

/* The client's pending message begins a transaction on a standby. */
void rerun_begin(struct assignment *assignment);

/* The transaction stays where it is, and the client gets what has been held. */
void rerun_give_up(struct assignment *assignment);

bool rerun_is_possible(const struct assignment *assignment);

/* Only if it is possible. The pending message is forgotten, and stays in the input. */
void rerun_on_primary(struct assignment *assignment, enum herd_primary_reason reason);

/* While a record is kept, this sees each of the server's messages first. Returns true if it is an error that
 * the client is not to hear of. */
MUST_CHECK bool rerun_take_reply(struct pass *pass, const struct frame *frame);
