/* SQL that refers to the client's prepared statements by its own names: EXECUTE, DEALLOCATE, PREPARE and
 * pg_prepared_statements. They are given those names on the server until the transaction is over. */
#pragma once
#include "session/session.h"

static inline bool naming_is_needed(const struct request *request)
{
    return (request->reached & SQL_LISTS_STATEMENTS) || effects_name(request->effects, SQL_NAME_EXECUTE) ||
           effects_name(request->effects, SQL_NAME_DEALLOCATE) ||
           effects_name(request->effects, SQL_NAME_PREPARE);
}

/* Returns false if the request has to wait. */
MUST_CHECK bool naming_admit(struct session *session, const struct request *request);

/* Have the server find that the name of the client's Parse is taken, after whatever else is wrong with it. */
void naming_send_clash(struct session *session, const char *name, const struct statement *statement);

/* A statement is being sent, or one that it executes. */
void naming_note(struct session *session, struct effects effects, uint64_t reached, bool runs_at_once);

void naming_take_deallocate(struct session *session);
void naming_take_deallocate_all(struct session *session);
void naming_take_error(struct session *session);

/* Between transactions. Returns true once the server has none of the client's names. */
MUST_CHECK bool naming_settle(struct session *session);

static inline bool naming_is_settled(const struct session *session)
{
    return buffer_size(&session->naming.strays) == 0 && !session->naming.may_deallocate_unseen;
}

/* Whether the client waits for statements to be prepared, which may take as long as a lock does. */
bool naming_is_awaited(const struct session *session);

void naming_release(struct session *session);
