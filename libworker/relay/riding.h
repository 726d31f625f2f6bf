/* A client's first batch goes to a server right behind the replay of its settings. If that fails, the server
 * skips the batch, and it is put back into the client's input. */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

enum {
    RIDING_MAX_BYTES = 64 * 1024
};

/* Returns false if the message has to wait for the replay's outcome. */
MUST_CHECK bool riding_admits(struct assignment *assignment, const struct frame *frame);

/* These bytes are being taken from the client's input. */
void riding_record(struct assignment *assignment, struct bytes message);

/* The server has sent an error in answer to a replay. The client may be gone. */
void riding_take_back(struct assignment *assignment);

/* Forget what is no longer in doubt. */
void riding_review(struct assignment *assignment);
