#include "session/resets.h"

#include "protocol/bind.h"
#include "protocol/writer.h"
#include "session/probe.h"
#include "session/replay.h"
#include "session/work.h"
#include "state/setting.h"

/* A default that the server reports is known for each connection, and any other as of the login. */
static const char *default_of(const struct session *session, const char *name)
{
    const char *reported = parameters_get(session->server->session.defaults, name);
    return reported != NULL ? reported : parameters_get(session->client->defaults, name);
}

static bool needs_restoring(const struct session *session, const char *name, const char *value)
{
    const char *fallback = default_of(session, name);
    return value != NULL && (fallback == NULL || strcmp(fallback, value) != 0);
}

/* 0 if the effects do not reset it. */
static enum sql_name_kind manner_of_reset(struct effects effects, const char *name)
{
    FINDINGS_EACH (each, effects.names) {
        if ((each.kind == SQL_NAME_RESET || each.kind == SQL_NAME_RESET_LOCAL) &&
            setting_is_reset_by(name, setting_current_name(each.name)))
            return each.kind;
    }
    return (effects.bits & SQL_RESETS_ALL) && !setting_is_identity(name) ? SQL_NAME_RESET : 0;
}

bool resets_matter(const struct session *session, struct effects effects)
{
    if (effects.names.size == 0 && !(effects.bits & SQL_RESETS_ALL))
        return false;
    PARAMETERS_EACH (each, session->client->startup) {
        if (manner_of_reset(effects, each.name) != 0 && needs_restoring(session, each.name, each.value))
            return true;
    }
    return false;
}

static void follow_one(const struct session *session, struct effects effects, const char *name,
                       resets_handler *handler, void *context)
{
    const char *value = parameters_get(session->client->startup, name);
    enum sql_name_kind manner = manner_of_reset(effects, name);
    if (manner == 0 || !needs_restoring(session, name, value))
        return;
    struct buffer sql = {0};
    setting_write_sql(&sql, name, value, manner == SQL_NAME_RESET_LOCAL ? SET_LOCALLY : 0);
    handler(context, buffer_bytes(&sql));
    buffer_release(&sql);
}

void resets_follow(const struct session *session, struct effects effects, resets_handler *handler,
                   void *context)
{
    PARAMETERS_EACH (each, session->client->startup) {
        if (!setting_is_identity(each.name) &&
            sql_name_is_portable(bytes_of_text(each.name), session_dialect(session)))
            follow_one(session, effects, each.name, handler, context);
    }
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++)
        follow_one(session, effects, IDENTITY[i], handler, context);
}

static void expect_hidden(struct session *session)
{
    PARAMETERS_EACH (each, session->client->startup) {
        if (!needs_restoring(session, each.name, each.value))
            continue;
        changes_touch(&session->changes, each.name);
        session->changes.effects |= SQL_HIDDEN_RESET;
        session->changes.is_urgent = true;
        session->resets.is_hidden = true;
    }
}

/* set_config() resets when its value is NULL. */
static bool may_reset_by_parameter(const struct request *request)
{
    if (request->effects.names.size == 0)
        return false;
    BIND_VALUES_EACH (each, request->bind_rest) {
        if (each.value.data == NULL)
            return true;
    }
    return false;
}

void resets_note(struct session *session, const struct request *request, bool is_followed)
{
    bool by_parameter = may_reset_by_parameter(request);
    if (by_parameter)
        buffer_release(&session->changes.chosen);
    if ((request->reached & SQL_HIDDEN_RESET) || by_parameter ||
        (!is_followed && resets_matter(session, request->effects)))
        expect_hidden(session);
}

void resets_note_bind(struct session *session, struct statement *statement, const char *portal)
{
    struct resets *resets = &session->resets;
    if (resets->bound != NULL)
        expect_hidden(session);
    statement_drop(resets->bound);
    resets->bound = statement_hold(statement);
    resets->portal = statement != NULL ? hash_bytes(portal, strlen(portal), 0) : 0;
}

static void send_hidden(void *pipeline, struct bytes sql)
{
    internal_run_once(pipeline, sql, (struct entry){.audience = HIDDEN});
}

void resets_follow_execute(struct session *session, const char *portal)
{
    struct resets *resets = &session->resets;
    resets->has_run = resets->is_hidden;
    if (resets->bound == NULL || resets->portal != hash_bytes(portal, strlen(portal), 0))
        return;
    resets_follow(session, resets->bound->effects, send_hidden, &session->pipeline);
    statement_drop(resets->bound);
    resets->bound = NULL;
}

void resets_take_discard(struct session *session)
{
    struct client_session *client = session->client;
    struct server_session *server = &session->server->session;
    parameters_assign(&client->state.settings, client->startup);
    parameters_assign(&client->refused, NULL);
    parameters_assign(&server->state.settings, NULL);
    client->pins = 0;
    server->residue &= (uint8_t)~(RESIDUE_SEQUENCES | RESIDUE_UNKNOWN);
    session->sequences.server_has_others = false;
    session->probe.leaves_doubt = false;
    session->replay.is_due = true;
    session->resets.has_discarded = true;
}

static void take_value(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    if (frame->type == 'D')
        work_take_setting(frame, &session_of(pipeline)->resets.values);
}

/* Only for the rest of the transaction, since the reset may have been local or be undone. The probe after it
 * sees to the rest. */
static void restore_in_transaction(struct session *session)
{
    struct resets *resets = &session->resets;
    if (session->pipeline.skipping || session->pipeline.status == 'E')
        buffer_release(&resets->values);
    PAIRS_EACH (each, buffer_bytes(&resets->values)) {
        const char *startup = parameters_get(session->client->startup, each.name);
        const char *fallback = default_of(session, each.name);
        if (startup == NULL || fallback == NULL || strcmp(each.value, fallback) != 0 ||
            names_include(&session->changes.chosen, each.name) ||
            parameters_agree(session->client->state.settings, each.name, fallback))
            continue;
        if (session->work.finish == NULL)
            work_begin(session, work_ignore_outcome);
        struct buffer sql = {0};
        setting_write_sql(&sql, each.name, startup, SET_LOCALLY);
        internal_run_once(&session->pipeline, buffer_bytes(&sql),
                          (struct entry){.audience = session->work.audience});
        buffer_release(&sql);
    }
    buffer_release(&resets->values);
    if (session->work.finish != NULL)
        work_end(session);
}

static void ask_in_transaction(struct session *session)
{
    static const struct reply_handler VALUES = {.take = take_value};
    struct buffer names = {0};
    PARAMETERS_EACH (each, session->client->startup) {
        if (needs_restoring(session, each.name, each.value))
            write_text(&names, each.name);
    }
    work_begin(session, restore_in_transaction);
    work_read_settings(session, buffer_bytes(&names),
                       (struct entry){.audience = session->work.audience, .handler = &VALUES});
    work_end(session);
    buffer_release(&names);
}

bool resets_advance(struct session *session)
{
    struct resets *resets = &session->resets;
    struct pipeline *pipeline = &session->pipeline;
    if (!resets_are_due(session) || pipeline->skipping)
        return true;
    /* DISCARD ALL commits at once, so after it a batch can be ended. */
    if (resets->has_discarded && pipeline->batch_open) {
        work_end_batch(session);
        return false;
    }
    if (!pipeline_is_between_transactions(pipeline)) {
        resets->is_hidden = resets->has_run = resets->has_discarded = false;
        resets->is_provisional = true;
        ask_in_transaction(session);
        return false;
    }
    if (!resets->has_discarded && !probe_settle(session))
        return false;
    resets->is_hidden = resets->has_run = resets->has_discarded = resets->is_provisional = false;
    return replay_send(session, NULL);
}

void resets_release(struct session *session)
{
    statement_drop(session->resets.bound);
    buffer_release(&session->resets.values);
    session->resets = (struct resets){0};
}
