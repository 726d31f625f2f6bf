#include "session/cleanup.h"

#include "session/check.h"
#include "session/naming.h"
#include "session/probe.h"
#include "session/work.h"

void cleanup_begin(struct session *session, struct client_session *departed, bool is_used)
{
    session->client = departed;
    session->cleanup.is_used = is_used;
    session->probe.is_audit = false;
}

static void finish(struct session *session)
{
    session->is_broken |= pipeline_has_failed(&session->pipeline) || session->pipeline.status != 'I';
}

static void send(struct session *session, const char *sql)
{
    internal_simple_query(&session->pipeline, bytes_of_text(sql), (struct entry){.audience = INTERNAL});
    session->server->session.unnamed = 0;
}

static void begin(struct session *session)
{
    work_begin(session, finish);
    session->work.audience = INTERNAL;
}

static void reset(struct session *session)
{
    struct server_session *server = &session->server->session;
    begin(session);
    send(session, "DISCARD ALL");
    send(session, "RESET ROLE"); /* DISCARD ALL may leave no role where the user has a default one */
    statement_cache_clear(&server->statements);
    parameters_assign(&server->state.settings, NULL);
    server->internal_queries = 0;
    server->residue &= (uint8_t)~RESIDUE_SEQUENCES;
    session->cleanup.has_reset = true;
}

/* A client in session mode needs a process with no mark but those of its start-up settings. */
static bool is_marked_for_good(const struct session *session)
{
    const struct state login = {.marks = session->client->startup};
    return !session->client->tracked && session->cleanup.is_used &&
           !state_fits(&session->server->session.state, &login);
}

static bool is_dirty(const struct session *session)
{
    const struct client_session *client = session->client;
    if (session->channels.are_on_server)
        return true;
    return session->cleanup.is_used && (session_is_pinned(session) || !client->tracked ||
                                        probe_is_due(session) || !naming_is_settled(session));
}

enum cleanup_outcome cleanup_advance(struct session *session)
{
    struct pipeline *pipeline = &session->pipeline;
    struct server *server = session->server;
    while (session->work.finish != NULL && pipeline_is_empty(pipeline) && !session->is_broken)
        work_advance(session);
    if (!pipeline_is_empty(pipeline))
        return CLEANUP_CONTINUES;
    if (session->is_broken || server->must_close || (server->session.residue & RESIDUE_LASTING))
        return CLEANUP_FAILED;
    if (session->cleanup.has_reset)
        return CLEANUP_DONE;
    if (pipeline->skipping) {
        pipeline_sync(pipeline, INTERNAL);
        return CLEANUP_CONTINUES;
    }
    /* A Sync would commit the statements of an open batch, which a lost connection rolls back. */
    if (!pipeline_is_between_transactions(pipeline)) {
        begin(session);
        send(session, "ROLLBACK");
        session->changes.rolled_back = true;
        return CLEANUP_CONTINUES;
    }

    /* A reset undoes all but marks, so only those are worth a probe. */
    check_note_rest(session);
    if (!check_settle(session) || (changes_may_mark(&session->changes) && !probe_settle(session)))
        return CLEANUP_CONTINUES;
    if ((server->session.residue & RESIDUE_LASTING) || is_marked_for_good(session))
        return CLEANUP_FAILED;
    if (session->changes.effects & SQL_ADVANCES_SEQUENCE)
        server->session.residue |= RESIDUE_SEQUENCES;
    if (!is_dirty(session))
        return CLEANUP_DONE;
    reset(session);
    return CLEANUP_CONTINUES;
}
