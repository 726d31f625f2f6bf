/* Asking the catalog whether what is known of it still holds, and reading what is not known. The catalog can
 * change at any time, so a server changes hands only after a check that began once its client's transaction
 * had ended. One check serves all of a pool's sessions that are waiting for one. */
#pragma once
#include "session/session.h"

/* Before a statement runs: read the names that are unknown; or, with `afresh`, check them all. Returns false
 * if the request has to wait. Nothing may be outstanding, and no batch open. */
MUST_CHECK bool check_look_up(struct session *session, const struct request *request, bool afresh);

/* The client's transaction has ended. */
void check_note_rest(struct session *session);

/* Add to the session's changes what its statements have reached. Returns false if it has to wait. */
MUST_CHECK bool check_settle(struct session *session);

/* When a session that rests is next to be settled, or to stop waiting for another's check. */
uint64_t check_due_ns(const struct session *session);

void check_release(struct session *session);
