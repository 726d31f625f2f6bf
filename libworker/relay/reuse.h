/* Sending a client's batch with a cached lookup (session/lookups.h) in place of its unnamed statement.
 *
 * The batch stays in the client's input until the guard has answered. If the cached statement turns out to be
 * stale, the client hears nothing of it, and the batch is sent as it was. */
#pragma once
#include "relay/pass.h"

/* The client's pending message is a Parse of the unnamed statement. Returns true if its batch has been sent,
 * or has to wait. */
MUST_CHECK bool reuse_send(struct assignment *assignment, const struct request *request);

/* While there is such a batch: a reply has been taken in, or an error is about to be. */
void reuse_review(struct pass *pass);
void reuse_take_error(struct pass *pass, struct bytes error);
