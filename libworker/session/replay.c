#include "session/replay.h"

#include <stdio.h>

#include "base/log.h"
#include "base/random.h"
#include "protocol/report.h"
#include "session/channels.h"
#include "session/work.h"
#include "state/setting.h"

enum {
    ATTEMPTS = 3
};

static const struct bytes NONE = {0};

struct walk {
    struct session *session;
    uint32_t steps;
    struct state_step failed;
};

static void plan(struct walk *walk, state_step_handler *handler)
{
    const struct server_session *server = &walk->session->server->session;
    struct state from = server->state;
    struct parameters *identity = NULL;
    if (walk->session->replay.resets_all) {
        for (size_t i = 0; i < COUNT_OF(IDENTITY); i++)
            parameters_put(&identity, IDENTITY[i], parameters_get(server->state.settings, IDENTITY[i]));
        from = (struct state){identity, server->state.marks, server->defaults};
    }
    state_plan(&from, &walk->session->replay.target, server->defaults, handler, walk);
    parameters_drop(identity);
}

static void count_step(void *context, struct state_step step)
{
    struct walk *walk = context;
    if (++walk->steps == walk->session->pipeline.error_tag)
        walk->failed = step;
}

static void send_step(void *context, struct state_step step)
{
    struct walk *walk = context;
    struct pipeline *pipeline = &walk->session->pipeline;
    struct entry entry = {.audience = INTERNAL, .tag = ++walk->steps};
    if (!sql_name_is_portable(bytes_of_text(step.name), SQL_NOT_UTF8))
        internal_run(pipeline, &WORK_RAW_ENCODING, NONE, entry);
    struct buffer sql = {0};
    setting_write_sql(&sql, step.name, step.value,
                      session_pool(walk->session)->lacks_set_config ? 0 : SET_EXACTLY);
    internal_run_once(pipeline, buffer_bytes(&sql), entry);
    buffer_release(&sql);
}

static void send_resets(struct session *session)
{
    struct entry entry = {.audience = INTERNAL};
    uint8_t residue = session->replay.residue;
    if (session->replay.resets_all)
        internal_run(&session->pipeline, &WORK_RESET_ALL, NONE, entry);
    if (residue != 0)
        internal_run(&session->pipeline, &WORK_DISCARD_SEQUENCES, NONE, entry);
    if (residue & RESIDUE_UNKNOWN) {
        char sql[64];
        (void)snprintf(sql, sizeof sql, "SET seed = %.17f",
                       (double)(int64_t)random_u64() / (double)INT64_MAX);
        internal_run_once(&session->pipeline, bytes_of_text(sql), entry);
    }
}

void replay_release(struct session *session)
{
    state_release(&session->replay.target);
}

static void assume(struct session *session)
{
    struct replay *replay = &session->replay;
    struct server_session *server = &session->server->session;
    state_assume(&server->state, &replay->target);
    server->residue &= (uint8_t)~replay->residue;
    replay->is_due = replay->target.settings != session->client->state.settings;
    if (!replay->is_due)
        parameters_assign(&session->client->refused, NULL);
    replay->has_succeeded = true;
    session->channels.are_on_server |= session->client->channels.size > 0;
    replay->residue = 0;
    replay->resets_all = false;
    replay->failures = 0;
    replay_release(session);
}

static void refuse(struct session *session, struct state_step step)
{
    const struct pool *pool = session_pool(session);
    struct bytes error = buffer_bytes(&session->pipeline.error);
    char hint[256];
    (void)snprintf(
        hint, sizeof hint,
        "pgherd could not give this session's settings to a server connection, so the statement did not "
        "run. SET or RESET %s to go on.",
        step.name != NULL ? step.name : "ALL");
    bool is_started = session->client->state.reported != NULL;
    report_rewrite(&session->refusal, error, (struct report_changes){.hint = is_started ? hint : NULL});
    session->replay.failures = 0;
    if (step.name == NULL || step.value == NULL) { /* it could not be rid of the last client's */
        session->server->must_close = true;
        return;
    }
    /* The server's message may quote the value, which may be a secret. */
    if (parameters_get(session->client->refused, step.name) == NULL && is_started)
        LOG_WARNING(
            "a client of database \"%s\" (user \"%s\") has a value of %s that a server now refuses with "
            "SQLSTATE %s; its statements fail until it sets another",
            pool->key.database, pool->key.user, step.name, work_sqlstate(session));
    parameters_put(&session->client->refused, step.name, "");
}

/* Unless this gives a refusal, the client's message is tried again. */
static void recover(struct session *session)
{
    struct walk walk = {.session = session};
    plan(&walk, count_step);
    struct state_step step = walk.failed;
    const char *sqlstate = work_sqlstate(session);
    struct pool *pool = session_pool(session);
    bool is_mishap = step.name == NULL || strcmp(sqlstate, "57014") == 0;
    /* A library that an earlier client loaded has reserved the name; or one has used a temporary table. */
    bool blames_history = !is_mishap && (session->server->session.residue & RESIDUE_USED) &&
                          (strcmp(sqlstate, "42602") == 0 || strcmp(step.name, "temp_buffers") == 0);
    if (is_mishap && ++session->replay.failures < ATTEMPTS) {
        /* Once more. */
    } else if (blames_history && !session_is_pinned(session)) {
        session->must_reopen = true;
    } else if (!is_mishap && step.only_marks) {
        parameters_put(&session->client->state.marks, step.name, NULL);
    } else if (!is_mishap && strcmp(sqlstate, "42501") == 0 && !pool->lacks_set_config &&
               step.value != NULL && !setting_is_respelled(step.name, step.value, step.value)) {
        pool->lacks_set_config = true;
    } else {
        refuse(session, is_mishap ? (struct state_step){0} : step);
    }
    replay_release(session);
}

static void finish(struct session *session)
{
    if (pipeline_has_failed(&session->pipeline))
        recover(session);
}

static void on_commit(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    (void)entry;
    struct session *session = session_of(pipeline);
    if (outcome == SUCCEEDED)
        assume(session);
    else if (session->work.finish == NULL)
        session->work = (struct work){.finish = finish, .audience = INTERNAL};
    session->work.has_block |= outcome != SUCCEEDED;
}

bool replay_is_mended_by(const struct session *session, struct effects effects)
{
    if (effects.bits & SQL_DISCARDS_ALL)
        return !(effects.bits & SQL_EVALUATES);
    bool mends = (effects.bits & SQL_RESETS_ALL) != 0;
    FINDINGS_EACH (each, effects.names) {
        PARAMETERS_EACH (refused, session->client->refused)
            mends |= each.kind <= SQL_NAME_RESET && setting_is_reset_by(refused.name, each.name);
    }
    return mends && !(effects.bits & (SQL_DOES_WORK | SQL_BEGINS));
}

static void aim(struct session *session, const struct request *request)
{
    const struct client_session *client = session->client;
    struct state *target = &session->replay.target;
    parameters_assign(&target->settings, client->state.settings);
    parameters_assign(&target->marks, client->state.marks);
    if (client->refused == NULL || request == NULL || !replay_is_mended_by(session, request->effects))
        return;
    PARAMETERS_EACH (each, client->refused)
        parameters_put(&target->settings, each.name, NULL);
}

bool replay_send(struct session *session, const struct request *request)
{
    static const struct reply_handler COMMITTING = {.end = on_commit, .tally = TALLY_REPLAY};
    struct replay *replay = &session->replay;
    struct pipeline *pipeline = &session->pipeline;
    if (!replay->is_due)
        return true;
    replay->resets_all |= (replay->residue & RESIDUE_UNKNOWN) != 0;
    aim(session, request);
    const struct state *has = &session->server->session.state;
    struct walk walk = {.session = session};
    if (has->settings != replay->target.settings || has->marks != replay->target.marks || replay->resets_all)
        plan(&walk, count_step);
    if (walk.steps == 0 && replay->residue == 0 && !replay->resets_all && !channels_are_missing(session)) {
        assume(session);
        return true;
    }

    bool rides = request != NULL && request->may_ride;
    buffer_release(&pipeline->error);
    session->work = (struct work){.finish = rides ? NULL : finish, .audience = INTERNAL};
    internal_run(pipeline, &WORK_BEGIN, NONE, (struct entry){.audience = INTERNAL});
    send_resets(session);
    walk.steps = 0;
    plan(&walk, send_step);
    channels_give(session);
    internal_run(pipeline, &WORK_COMMIT, NONE, (struct entry){.audience = INTERNAL, .handler = &COMMITTING});
    if (!rides)
        pipeline_sync(pipeline, INTERNAL);
    session_pool(session)->entry->counters.replays++;
    return rides;
}

bool replay_send_afresh(struct session *session)
{
    if (session->replay.is_due && session->server->session.state.settings != NULL)
        session->replay.resets_all = true;
    return replay_send(session, NULL);
}
