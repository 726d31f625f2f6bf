/* Reading a client's currval() and lastval() from its server, so that they can be carried. */
#pragma once
#include "session/session.h"

/* An earlier client's values are discarded in the replay, or else only before a statement that could read
 * them. */
void sequences_meet_server(struct session *session);
MUST_CHECK bool sequences_hide_others(struct session *session, const struct request *request);
bool sequences_could_see_others(const struct session *session, const struct request *request);

/* Between transactions. Returns true if there is nothing to read, or all has been read. */
MUST_CHECK bool sequences_settle(struct session *session);

/* Before a statement that asks for values which are being carried: find out which of them the server has
 * since replaced. Returns false if the request has to wait. */
MUST_CHECK bool sequences_admit(struct session *session, const struct request *request);

/* The carried values that are surely the ones which the statement must see. The caller clears them. */
struct sequence_values sequences_for(struct session *session, const struct request *request);

/* Stored code cannot be given carried values, so where it asks for them clients keep their servers a while.
 */
void sequences_note(struct session *session, const struct request *request);
