/* Whether a client that is between transactions goes on holding its server. */
#pragma once
#include "relay/assignment.h"

/* Whether it must: it is pinned, in session mode, or under pool.hold_after_write. */
bool keeping_is_needed(const struct assignment *assignment);

/* Whether it would lose little enough by going to another backend for a read. */
bool keeping_allows_change(const struct assignment *assignment);

/* Whether it has to wait for the two to be parted, and then for its turn, before its next transaction. */
bool keeping_must_end(const struct assignment *assignment);

/* Settle the session if that is due, and let the server rest. Returns false if it is to be released. Call it
 * with nothing outstanding. */
MUST_CHECK bool keeping_review(struct assignment *assignment);

/* The client's next message is about to use the server. */
void keeping_resume(struct assignment *assignment);

/* Whether the client would lose nothing that it could count on, if the server went away now. */
bool keeping_is_expendable(const struct assignment *assignment);

/* Whether the client has its server only for want of a Sync after Parse and Describe, as asyncpg leaves it.
 */
bool keeping_has_only_prepared(const struct assignment *assignment);
