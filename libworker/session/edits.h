/* The few changes that are made to a client's text, where no other means gives it its own answer: the values
 * of currval(), lastval() and pg_backend_pid() when it has changed servers; the process ids that it knows
 * other clients by; and a SET after the RESET of a start-up setting. */
#pragma once
#include "session/session.h"

/* Lists in the request's progress the numbers that it gives as process ids. */
void edits_find_pids(struct session *session, const struct request *request);

/* Whether edits_make() may change anything, now or on another server. */
bool edits_may_apply(const struct session *session, struct effects effects, uint64_t reached);

/* Each of `sql` and `bind_rest` stays empty if it needs no change. Nothing of the client's may be
 * outstanding. */
void edits_make(struct session *session, const struct request *request, struct buffer *sql,
                struct buffer *bind_rest);

/* Whether this command tag, which is the next of an edited Query, is that of a statement that was added. */
bool edits_own_tag(struct session *session, const char *tag);

/* Where the character at `position` in the edited text was in the client's. */
uint32_t edits_position(const struct session *session, uint32_t position);

static inline bool edits_are_in_force(const struct session *session)
{
    return buffer_size(&session->edits.shifts) > 0;
}

/* The edited statement has been answered. */
void edits_release(struct session *session);
