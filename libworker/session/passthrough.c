#include "session/passthrough.h"

#include "session/edits.h"
#include "session/lifecycle.h"

static bool needs_watching(const struct session *session, const struct request *request)
{
    struct effects effects = request->effects;
    return (request->reached & (SQL_DISCARDS_ALL | SQL_HIDDEN_RESET | SQL_LISTS_STATEMENTS | SQL_ASKS_PID)) ||
           effects_name(effects, SQL_NAME_SET_PARAMETER) || effects_name(effects, SQL_NAME_LOCAL_PARAMETER) ||
           edits_may_apply(session, effects, request->reached);
}

void passthrough_parse(struct session *session, const char *name, struct statement *statement,
                       const struct request *request, bool keeps_all)
{
    struct statements *statements = &session->client->statements;
    if (name[0] == '\0') {
        session->server->session.unnamed = UNNAMED_UNKNOWN;
        session->preparing.has_own_unnamed = true;
        prepared_assign(&statements->unnamed, NULL);
    } else {
        statements_remove(statements, session_statement(session, name));
    }
    if (statement == NULL) {
        session_note(session,
                     &(struct request){.type = 'P', .effects.bits = SQL_OPAQUE, .reached = SQL_OPAQUE},
                     false);
        return;
    }
    int64_t limit = session_pool(session)->rules.settings.client_statement_bytes;
    if (!keeps_all &&
        !(needs_watching(session, request) && statements_have_room(statements, statement, limit))) {
        session_note(session, request, false);
        return;
    }
    struct prepared *prepared =
        prepared_create(name, statement, &session->client->state, session_now(session));
    if (name[0] != '\0')
        statements_add(statements, prepared);
    else
        prepared_assign(&statements->unnamed, prepared);
    prepared_drop(prepared);
}

void passthrough_use(struct session *session, const char *name)
{
    /* The server's is another client's: without it, the server gives the right error. */
    if (name[0] == '\0' && !session->preparing.has_own_unnamed && session->server->session.unnamed != 0)
        internal_close(&session->pipeline, "", (struct entry){.audience = HIDDEN});
}
