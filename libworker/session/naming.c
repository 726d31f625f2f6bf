#include "session/naming.h"

#include <stdlib.h>

#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/lookups.h"
#include "session/prepare.h"
#include "session/work.h"

/* To be dropped, or to be in the way of a PREPARE, an empty statement will do, and that cannot fail. */
static void make_stray(struct session *session, const char *name, const struct prepared *model,
                       enum audience audience)
{
    struct entry entry = {.audience = (uint8_t)audience};
    write_text(&session->naming.strays, name);
    internal_close(&session->pipeline, name, entry);
    internal_parse(&session->pipeline, name, model != NULL ? model->statement->sql : bytes_of_text(""),
                   model != NULL ? prepared_types(model) : no_types(), entry);
}

static bool is_exposed(const struct session *session, const struct prepared *prepared)
{
    return prepared->exposure != 0 && prepared->exposure == session->naming.exposure;
}

static void make_placeholders(struct session *session, struct effects effects, const struct buffer *executed,
                              enum audience audience)
{
    FINDINGS_EACH (each, effects.names) {
        bool needs_name = each.kind == SQL_NAME_DEALLOCATE || each.kind == SQL_NAME_PREPARE;
        const struct prepared *prepared = needs_name ? session_statement(session, each.name) : NULL;
        if (prepared != NULL && !names_include(executed, prepared->name) && !is_exposed(session, prepared))
            make_stray(session, prepared->name, NULL, audience);
    }
}

static void make_named(struct session *session, struct effects effects, enum audience audience)
{
    struct buffer executed = {0};
    FINDINGS_EACH (each, effects.names) {
        const struct prepared *prepared =
            each.kind == SQL_NAME_EXECUTE ? session_statement(session, each.name) : NULL;
        if (prepared != NULL && !names_include(&executed, prepared->name) &&
            session->pipeline.status != 'E') {
            write_text(&executed, prepared->name);
            make_stray(session, prepared->name, prepared, audience);
        }
    }
    make_placeholders(session, effects, &executed, audience);
    NAMES_EACH (each, &executed)
        make_placeholders(session, session_statement(session, each.name)->statement->effects, &executed,
                          audience);
    buffer_release(&executed);
}

/* One whose table has gone cannot be prepared again. Between transactions that does no harm to the rest. */
static void expose_all(struct session *session, enum audience audience)
{
    bool stand_alone = pipeline_is_between_transactions(&session->pipeline);
    prepare_close_cached(session, audience);
    lookups_close_all(session, audience);
    internal_close_all(&session->pipeline, audience);
    if (session->naming.exposure == 0)
        session->naming.exposure = catalog_stamp();
    struct prepared **list = statements_in_order(&session->client->statements);
    for (size_t i = 0; list[i] != NULL && session->client->tracked; i++) {
        if (is_exposed(session, list[i]))
            continue;
        make_stray(session, list[i]->name, list[i], audience);
        list[i]->exposure = session->naming.exposure;
        if (stand_alone)
            pipeline_sync(&session->pipeline, INTERNAL);
    }
    free((void *)list);
}

static void finish_naming(struct session *session)
{
    if (pipeline_has_failed(&session->pipeline))
        report_rewrite(&session->refusal, buffer_bytes(&session->pipeline.error), (struct report_changes){0});
}

static void finish_exposing(struct session *session)
{
    if (session->pipeline.status == 'E' || strcmp(work_sqlstate(session), "57014") == 0)
        finish_naming(session);
}

bool naming_admit(struct session *session, const struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    bool exposes = (request->reached & SQL_LISTS_STATEMENTS) != 0;
    if (!exposes && !session->client->tracked)
        return true;
    if (!pipeline_await(pipeline))
        return false;
    request->progress->has_names = true;
    session->naming.is_ahead = true;
    exposes &= pipeline->status != 'E';

    /* A Query has no Sync to recover at, so what goes ahead of it is a batch of its own. */
    bool has_own_batch = !pipeline->batch_open && (request->type == 'Q' || request->type == 'F' ||
                                                   (exposes && pipeline->status == 'I'));
    enum audience audience = has_own_batch ? INTERNAL : HIDDEN;
    if (exposes)
        expose_all(session, audience);
    if (session->client->tracked)
        make_named(session, request->effects, audience);
    if (!has_own_batch || pipeline_is_empty(pipeline))
        return true;
    buffer_release(&pipeline->error);
    session->work = (struct work){.finish = exposes ? finish_exposing : finish_naming, .audience = INTERNAL};
    work_end(session);
    return false;
}

bool naming_is_awaited(const struct session *session)
{
    return session->work.finish == finish_naming || session->work.finish == finish_exposing;
}

void naming_send_clash(struct session *session, const char *name, const struct statement *statement)
{
    const struct prepared *taken = session_statement(session, name);
    if (!is_exposed(session, taken))
        make_stray(session, taken->name, NULL, HIDDEN);
    internal_parse(&session->pipeline, name, statement->sql, statement->types,
                   (struct entry){.audience = TO_CLIENT});
}

void naming_note(struct session *session, struct effects effects, uint64_t reached, bool runs_at_once)
{
    struct naming *naming = &session->naming;
    naming->is_ahead = false;
    naming->holds_after_execute |=
        (reached & (SQL_DEALLOCATES_ALL | SQL_DISCARDS_ALL | SQL_HIDDEN_DEALLOCATE)) != 0;
    /* SQL must not be able to put a statement of its own in the place of one of ours. */
    if (reached & (SQL_PREPARES | SQL_HIDDEN_DEALLOCATE))
        session->server->session.internal_queries = 0;
    naming->may_deallocate_unseen |= (reached & SQL_HIDDEN_DEALLOCATE) != 0;
    if (!session->client->tracked || !effects_name(effects, SQL_NAME_DEALLOCATE))
        return;
    /* A Query runs ahead of any portal that has only been bound. */
    struct buffer later = {0};
    if (runs_at_once) {
        later = naming->deallocated;
        naming->deallocated = (struct buffer){0};
    }
    FINDINGS_EACH (each, effects.names) {
        if (each.kind == SQL_NAME_DEALLOCATE)
            write_text(&naming->deallocated, each.name);
    }
    write_bytes(&naming->deallocated, buffer_bytes(&later));
    buffer_release(&later);
    naming->holds_after_execute = true;
}

void naming_take_deallocate(struct session *session)
{
    struct naming *naming = &session->naming;
    struct reader reader = reader_of(buffer_bytes(&naming->deallocated));
    const char *name = read_text(&reader);
    if (reader.failed)
        return;
    struct prepared *prepared = session_statement(session, name);
    names_remove(&naming->strays, name);
    statements_remove(&session->client->statements, prepared);
    buffer_consume(&naming->deallocated, strlen(name) + 1);
}

void naming_take_deallocate_all(struct session *session)
{
    statement_cache_clear(&session->server->session.statements);
    session->server->session.internal_queries = 0;
    buffer_release(&session->naming.strays);
    statements_forget_named(&session->client->statements);
}

void naming_take_error(struct session *session)
{
    buffer_release(&session->naming.deallocated);
    /* Those that were on their way may have been skipped. */
    if (session->naming.exposure != 0 && !session->naming.may_deallocate_unseen)
        session->naming.exposure = catalog_stamp();
}

static void take_survivor(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct bytes name = read_value(&reader);
    struct prepared *prepared = NULL;
    char text[4 * HERD_NAME_SIZE] = "";
    if (frame->type == 'D' && name.size > 0 && name.size < sizeof text) {
        memcpy(text, name.data, name.size);
        prepared = session_statement(session_of(pipeline), text);
    }
    if (prepared != NULL)
        prepared->exposure = 0;
}

/* Those that are still marked as exposed were not listed. */
static void finish_settling(struct session *session)
{
    struct naming *naming = &session->naming;
    session->server->must_close |= pipeline_has_failed(&session->pipeline);
    if (naming->may_deallocate_unseen) {
        statement_cache_distrust(&session->server->session.statements);
        struct prepared **list = statements_in_order(&session->client->statements);
        for (size_t i = 0; list[i] != NULL && !pipeline_has_failed(&session->pipeline); i++) {
            if (is_exposed(session, list[i]))
                statements_remove(&session->client->statements, list[i]);
        }
        free((void *)list);
    }
    naming_release(session);
}

bool naming_settle(struct session *session)
{
    static const struct internal_query LIST = {QUERY_LIST_STATEMENTS,
                                               "SELECT name FROM pg_catalog.pg_prepared_statement()"};
    static const struct reply_handler SURVIVORS = {.take = take_survivor};
    if (naming_is_settled(session)) {
        naming_release(session);
        return true;
    }
    work_begin(session, finish_settling);
    if (session->naming.may_deallocate_unseen) {
        work_enclose(session);
        work_run(session, &LIST, (struct bytes){0}, &SURVIVORS);
    }
    /* SQL may since have taken a name that the client has closed. */
    NAMES_EACH (each, &session->naming.strays) {
        if (session_statement(session, each.name) != NULL || !(session->changes.effects & SQL_PREPARES))
            internal_close(&session->pipeline, each.name, (struct entry){.audience = INTERNAL});
    }
    work_end(session);
    return false;
}

void naming_release(struct session *session)
{
    buffer_release(&session->naming.strays);
    buffer_release(&session->naming.deallocated);
    session->naming = (struct naming){0};
}
