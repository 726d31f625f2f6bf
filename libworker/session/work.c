#include "session/work.h"

#include "protocol/report.h"
#include "protocol/writer.h"
#include "state/setting.h"

/* Under a client's SERIALIZABLE READ ONLY DEFERRABLE, a query would wait for other sessions' writers. */
const struct internal_query WORK_BEGIN = {QUERY_BEGIN, "BEGIN ISOLATION LEVEL READ COMMITTED"};
const struct internal_query WORK_COMMIT = {QUERY_COMMIT, "COMMIT"};
const struct internal_query WORK_RESET_ALL = {QUERY_RESET_ALL, "RESET ALL"};
const struct internal_query WORK_DISCARD_SEQUENCES = {QUERY_DISCARD_SEQUENCES, "DISCARD SEQUENCES"};
const struct internal_query WORK_RAW_ENCODING = {QUERY_RAW_ENCODING, "SET LOCAL client_encoding = sql_ascii"};

/* A ROLLBACK of the whole would show in the database's statistics as if an application had failed. */
static const struct internal_query SAVEPOINT = {QUERY_SAVEPOINT, "SAVEPOINT " INTERNAL_PREFIX};
static const struct internal_query UNDO = {QUERY_UNDO, "ROLLBACK TO " INTERNAL_PREFIX};
static const struct internal_query RELEASE = {QUERY_RELEASE, "RELEASE " INTERNAL_PREFIX};

static const struct bytes NONE = {0};

void work_run(struct session *session, const struct internal_query *query, struct bytes argument,
              const struct reply_handler *handler)
{
    internal_run(&session->pipeline, query, argument,
                 (struct entry){.audience = session->work.audience, .handler = handler});
}

void work_begin(struct session *session, void (*finish)(struct session *session))
{
    buffer_release(&session->pipeline.error);
    session->work =
        (struct work){.finish = finish, .audience = session->pipeline.batch_open ? HIDDEN : INTERNAL};
}

static void make_savepoint(struct session *session)
{
    if (!session->work.has_savepoint)
        work_run(session, &SAVEPOINT, NONE, NULL);
    session->work.has_savepoint = true;
}

void work_enclose(struct session *session)
{
    session->work.has_block = session->pipeline.status == 'I';
    if (session->work.has_block)
        work_run(session, &WORK_BEGIN, NONE, NULL);
    else
        make_savepoint(session);
}

void work_drop_identity(struct session *session)
{
    static const struct internal_query AUTHORIZATION = {QUERY_RESET_AUTHORIZATION,
                                                        "RESET SESSION AUTHORIZATION"};
    static const struct internal_query ROLE = {QUERY_RESET_ROLE, "RESET ROLE"};
    make_savepoint(session);
    work_run(session, &AUTHORIZATION, NONE, NULL);
    work_run(session, &ROLE, NONE, NULL);
}

static bool converts(const struct parameters *reported)
{
    return !parameters_agree(reported, "client_encoding", parameters_get(reported, "server_encoding"));
}

void work_use_server_encoding(struct session *session)
{
    if (converts(session->server->session.state.reported))
        work_run(session, &WORK_RAW_ENCODING, NONE, NULL);
}

void work_reset_all(struct session *session)
{
    make_savepoint(session);
    work_run(session, &WORK_RESET_ALL, NONE, NULL);
    if (converts(session->server->session.defaults))
        work_run(session, &WORK_RAW_ENCODING, NONE, NULL);
}

void work_use_own_path(struct session *session)
{
    static const struct internal_query PATH = {QUERY_OWN_PATH, "SET LOCAL search_path = pg_catalog, pg_temp"};
    work_run(session, &PATH, NONE, NULL);
}

bool work_can_ignore_settings(const struct session *session)
{
    PARAMETERS_EACH (each, session->server->session.state.settings) {
        if (!setting_is_custom(each.name) && !setting_bears_on_parsing(each.name) &&
            strcmp(each.name, "application_name") != 0 && strcmp(each.name, "search_path") != 0 &&
            strcmp(each.name, "extra_float_digits") != 0)
            return false;
    }
    return buffer_size(&session->changes.touched) == 0 && !changes_are_opaque(&session->changes);
}

void work_isolate(struct session *session, bool trusts_settings)
{
    work_enclose(session);
    if (trusts_settings && session->work.has_block && work_can_ignore_settings(session)) {
        work_use_server_encoding(session);
    } else {
        work_drop_identity(session);
        work_reset_all(session);
    }
    work_use_own_path(session);
}

void work_read_settings(struct session *session, struct bytes names, struct entry entry)
{
    static const struct internal_query READ = {QUERY_READ_SETTINGS,
                                               "SELECT name, pg_catalog.current_setting(name, true) FROM "
                                               "pg_catalog.unnest($1::pg_catalog.text[]) AS name"};
    struct buffer array = {0};
    for (struct reader reader = reader_of(names); reader.left > 0;)
        internal_array_add(&array, read_text(&reader));
    if (buffer_size(&array) > 0)
        internal_run(&session->pipeline, &READ, buffer_bytes(&array), entry);
    buffer_release(&array);
}

bool work_take_setting(const struct frame *frame, struct buffer *pairs)
{
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct bytes name = read_value(&reader);
    struct bytes value = read_value(&reader);
    if (reader.failed || name.size == 0 || memchr(name.data, 0, name.size) != NULL ||
        (value.size > 0 && memchr(value.data, 0, value.size) != NULL))
        return false;
    if (value.data == NULL)
        return true;
    for (size_t i = 0; i < name.size; i++)
        write_u8(pairs, ascii_lower(name.data[i]));
    write_u8(pairs, 0);
    write_bytes(pairs, value);
    write_u8(pairs, 0);
    return true;
}

void work_end(struct session *session)
{
    const struct work *work = &session->work;
    if (work->has_savepoint)
        work_run(session, &UNDO, NONE, NULL);
    if (work->has_block || work->has_savepoint)
        work_run(session, work->has_block ? &WORK_COMMIT : &RELEASE, NONE, NULL);
    if (work->audience == INTERNAL)
        pipeline_sync(&session->pipeline, INTERNAL);
    else if (pipeline_await(&session->pipeline))
        session->server->holder_wake(session->server->holder);
}

void work_ignore_outcome(struct session *session)
{
    (void)session;
}

void work_end_batch(struct session *session)
{
    work_begin(session, work_ignore_outcome);
    session->work.audience = INTERNAL;
    work_end(session);
}

static void finish_roll_back(struct session *session)
{
    session->is_broken |= session->pipeline.status != 'I';
}

static void roll_back_if_open(struct session *session)
{
    if (session->pipeline.status == 'I')
        return;
    work_begin(session, finish_roll_back);
    internal_run_once(&session->pipeline, bytes_of_text("ROLLBACK"), (struct entry){.audience = INTERNAL});
    work_end(session);
}

void work_roll_back(struct session *session)
{
    session->changes.rolled_back = true;
    session->work = (struct work){.finish = roll_back_if_open, .audience = INTERNAL};
    if (session->pipeline.batch_open)
        pipeline_sync(&session->pipeline, INTERNAL);
}

const char *work_sqlstate(const struct session *session)
{
    return report_field(buffer_bytes(&session->pipeline.error), 'C');
}

static void unwind(struct session *session)
{
    struct entry entry = {.audience = INTERNAL};
    internal_run_once(&session->pipeline, bytes_of_text(session->work.has_block ? "ROLLBACK" : UNDO.sql),
                      entry);
    if (!session->work.has_block)
        internal_run_once(&session->pipeline, bytes_of_text(RELEASE.sql), entry);
    pipeline_sync(&session->pipeline, INTERNAL);
}

void work_advance(struct session *session)
{
    struct work *work = &session->work;
    struct pipeline *pipeline = &session->pipeline;
    if (pipeline->skipping && work->audience == INTERNAL) {
        pipeline_sync(pipeline, INTERNAL);
        return;
    }
    if (strcmp(work_sqlstate(session), "26000") ==
        0) { /* opaque code has deallocated ours, and the clients' */
        session->server->session.internal_queries = 0;
        statement_cache_distrust(&session->server->session.statements);
    }
    if ((work->has_block || work->has_savepoint) && pipeline->status == 'E' && !work->is_unwound) {
        work->is_unwound = true;
        unwind(session);
        return;
    }
    session->is_broken |= work->has_block && pipeline->status != 'I';
    void (*finish)(struct session *) = work->finish;
    work->finish = NULL;
    if (!session->is_broken)
        finish(session);
}
