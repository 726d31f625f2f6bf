/* Keeping a client from noticing the marks that others have left on its server (see state/state.h), by giving
 * the server a new process when it could. That is dear, so a statement may run on a marked server if it
 * cannot notice and its transaction ends with it; or if its transaction has so far only begun and made
 * settings, and so can be begun again. A client that makes the same settings as the last never needs a new
 * process. */
#pragma once
#include "session/session.h"

bool fit_has_foreign_marks(const struct session *session);

/* Whether the statement needs a new process. */
bool fit_rules_out(const struct session *session, const struct request *request);

/* Whether it needs one that no client has used, whatever the marks. */
bool fit_needs_unused(const struct session *session, const struct request *request);

/* The statement is being sent. */
void fit_note(struct session *session, const struct request *request);

/* Begin the client's transaction again, once the new process has its settings. */
void fit_restart(struct session *session);
