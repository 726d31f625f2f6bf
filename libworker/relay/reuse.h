/* pool.reuse_unnamed: running an unnamed statement from the server's cache of named ones, which saves the
 * server its parsing and often its planning.
 *
 * Only a batch that is a transaction of its own qualifies, and it stays in the client's input until the Bind
 * has succeeded. If the cached statement turns out to be stale, nothing has run, and the batch is sent as it
 * was. */
#pragma once
#include "relay/pass.h"

/* The client's pending message is a Parse of the unnamed statement. Returns true if its batch has been sent.
 */
MUST_CHECK bool reuse_send(struct assignment *assignment, const struct request *request);

/* Such a batch, if there is one, is the client's for good: the server has bound it, or failed in a way that
 * is not the cache's doing. */
void reuse_confirm(struct pass *pass);

/* An error has come before the batch was confirmed. Returns true if the client is not to hear of it. */
MUST_CHECK bool reuse_take_error(struct assignment *assignment, struct bytes error);
