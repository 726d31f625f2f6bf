/* Running an unnamed lookup by a unique key from a statement that the server keeps, which saves it the
 * parsing and the planning. README.md says why the answer is that of a fresh Parse. */
#pragma once
#include "session/session.h"

enum lookup_choice {
    LOOKUP_AS_SENT,
    LOOKUP_WAITS, /* for the pooler's own queries */
    LOOKUP_FROM_CACHE
};

/* For a client's statement that is a transaction of its own, with nothing outstanding. */
MUST_CHECK enum lookup_choice lookups_choose(struct session *session, struct statement *statement);

/* After LOOKUP_FROM_CACHE: send its Bind, and then its guard, whose answer gives the session's verdict.
 * `portal` has its terminator, and `bind_rest` begins with the parameter formats. */
void lookups_bind(struct session *session, struct bytes portal, struct bytes bind_rest);

/* The server has sent an error in place of a verdict. */
void lookups_take_error(struct session *session, const char *sqlstate);

/* Where the table stands in the statement's text, from 1. */
uint32_t lookups_table_position(const struct session *session, const struct statement *statement);

/* Close all that may be prepared, so that a client does not see them listed. */
void lookups_close_all(struct session *session, enum audience audience);
