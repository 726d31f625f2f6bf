#include "session/parse_context.h"

#include "base/random.h"
#include "protocol/writer.h"
#include "session/work.h"
#include "state/setting.h"

static uint64_t hash_of(const struct parameters *set)
{
    return set != NULL ? set->parse_context : 0;
}

struct statement_key parse_context_key(const struct session *session, const struct statement *statement,
                                       struct parse_context context)
{
    /* PostgreSQL parses again when search_path changes, but tenants would then take turns at paying for it.
     */
    const struct parameters *settings = session->client->state.settings;
    struct statement_key key = statement->digest;
    key.words[0] ^= settings != NULL ? settings->search_path : 0;
    if (statement->sensitivity != SENSITIVE_TO_NOTHING) {
        key.words[0] ^= hash_of(context.settings);
        key.words[1] ^= hash_of(context.reported);
    }
    return key;
}

static void take_setting(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct prepared *prepared = entry->subject;
    struct buffer pair = {0};
    if (frame->type == 'D' && work_take_setting(frame, &pair) && buffer_size(&pair) < HERD_NAME_SIZE * 4) {
        PAIRS_EACH (each, buffer_bytes(&pair))
            parameters_put(prepared != NULL ? &prepared->context.reported
                                            : &session_of(pipeline)->preparing.context,
                           each.name, each.value);
    }
    buffer_release(&pair);
}

static void on_read(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    if (entry->subject == NULL && outcome != SUCCEEDED)
        session_of(pipeline)->preparing.context_at = 0;
    prepared_drop(entry->subject);
}

/* Into the statement's context, or with NULL into the session's. */
static void read_context(struct session *session, struct prepared *prepared)
{
    static const struct reply_handler READING = {take_setting, on_read, TALLY_STATEMENTS};
    struct buffer names = {0};
    for (const char *const *name = PARSING_SETTINGS; *name != NULL; name++)
        write_text(&names, *name);
    session->preparing.changed_in = session->pipeline.batch;
    work_read_settings(
        session, buffer_bytes(&names),
        (struct entry){.audience = HIDDEN, .handler = &READING, .subject = prepared_hold(prepared)});
    buffer_release(&names);
}

/* A SELECT ahead of a utility statement could fail where that would not, or take a snapshot too early. */
static bool may_read_for(const struct session *session, const struct statement *statement)
{
    return !(statement->effects.bits & SQL_NOT_PLANNABLE) && session->pipeline.status != 'E';
}

struct statement_key parse_context_remember(struct session *session, struct prepared *prepared)
{
    const struct statement *statement = prepared->statement;
    struct statement_key key = parse_context_key(session, statement, prepared->context);
    if (!parse_context_is_hidden(session) || statement->sensitivity == SENSITIVE_TO_NOTHING)
        return key;
    if (may_read_for(session, statement) && prepared->name[0] != '\0')
        read_context(session, prepared);
    key.words[0] ^= random_u64();
    return key;
}

static bool has_read_context(const struct session *session)
{
    return parse_context_is_hidden(session) && session->preparing.context_at == session->statements;
}

bool parse_context_is_ready(struct session *session, const struct prepared *prepared)
{
    if (!parse_context_is_hidden(session) || prepared->statement->sensitivity == SENSITIVE_TO_NOTHING ||
        !may_read_for(session, prepared->statement))
        return true;
    if (!has_read_context(session)) {
        session->preparing.context_at = session->statements;
        read_context(session, NULL);
    }
    return pipeline_await(&session->pipeline);
}

/* NULL stands for the default. */
static const char *value_in(struct parse_context context, const char *name)
{
    const char *value = parameters_get(context.reported, name);
    return value != NULL ? value : parameters_get(context.settings, name);
}

static void send_changed(struct session *session, const struct prepared *prepared, bool enters)
{
    const struct state *state = &session->client->state;
    struct parse_context present = has_read_context(session)
                                       ? (struct parse_context){session->preparing.context, NULL}
                                       : (struct parse_context){state->reported, state->settings};
    enum sensitivity sensitivity = prepared->statement->sensitivity;
    if (sensitivity == SENSITIVE_TO_NOTHING || session->pipeline.status == 'E' ||
        (prepared->context.reported == present.reported && prepared->context.settings == present.settings))
        return;
    for (const char *const *name = PARSING_SETTINGS; *name != NULL; name++) {
        const char *then = value_in(prepared->context, *name);
        const char *now = value_in(present, *name);
        if ((sensitivity == SENSITIVE_TO_NULLS && strcmp(*name, "transform_null_equals") != 0) ||
            (then == NULL || now == NULL ? then == now : strcmp(then, now) == 0))
            continue;
        struct buffer sql = {0};
        setting_write_sql(&sql, *name, enters ? then : now, SET_LOCALLY);
        internal_run_once(&session->pipeline, buffer_bytes(&sql), (struct entry){.audience = HIDDEN});
        buffer_release(&sql);
    }
}

void parse_context_enter(struct session *session, const struct prepared *prepared)
{
    send_changed(session, prepared, true);
}

void parse_context_leave(struct session *session, const struct prepared *prepared)
{
    send_changed(session, prepared, false);
}
