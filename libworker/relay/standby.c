#include "relay/standby.h"

#include "base/log.h"
#include "pool/readers.h"
#include "protocol/report.h"
#include "relay/batches.h"
#include "relay/rerun.h"
#include "session/check.h"
#include "session/reads.h"

static bool leave(struct assignment *assignment, unsigned reason)
{
    rerun_on_primary(assignment, (enum herd_primary_reason)reason);
    return false;
}

/* A function call, or a query that is so long that it streams. */
static bool has_no_text(const struct request *request)
{
    return request->type == 'F' || (request->type == 'Q' && !request->is_whole);
}

static unsigned judge_beginning(struct assignment *assignment)
{
    struct client *client = assignment->client;
    const struct route *route = &client->pending->route;
    if (!route->is_judged || route->reason != 0)
        return route->is_judged ? route->reason : HERD_PRIMARY_STANDBY_FAILED;
    if (assignment->used || reads_defaults_agree(&assignment->session))
        return 0;
    if (!client->pool->has_other_defaults)
        LOG_WARNING(
            "a standby of database \"%s\" gets no reads: its default time zone, date style or search path "
            "is not the primary's",
            client->pool->key.database);
    client->pool->has_other_defaults = true;
    readers_avoid(client->pool);
    return HERD_PRIMARY_NO_STANDBY;
}

/* Whether it has replayed all that the message must see. */
static bool admit_by_position(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct pools *pools = &client->relay->pools;
    uint64_t backend_id = client->pool->key.backend_id;
    if (client->pool->rules.settings.read_consistency == HERD_CONSISTENCY_EVENTUAL ||
        assignment->fresh_input_bytes > 0 || assignment->has_snapshot)
        return true;
    struct read_needs needs = client_read_needs(client);
    needs.connected_ns = assignment->server->session.logged_in_ns;
    enum readiness readiness = positions_judge(pools, backend_id, &needs);
    if (readiness == STANDBY_READY) {
        assignment->fresh_input_bytes = client->pending->route.input_bytes;
        assignment->standby_epoch = positions_find(pools, backend_id)->epoch;
        return true;
    }
    bool may_leave = rerun_is_possible(assignment);
    if (may_leave && (readiness == STANDBY_FAR || !client_may_wait_for_standby(client)))
        return leave(assignment, HERD_PRIMARY_STANDBY_BEHIND);
    /* Each would wait for the other, until the standby ended the connection. */
    if (!may_leave && positions_is_blocker(pools, backend_id, assignment->server->lease.server_pid) &&
        positions_find(pools, backend_id)->verified_ns > assignment->timing.transaction_since_ns) {
        report_write(client_refusal(client), "ERROR", "40001", "Run the transaction again.",
                     "canceling statement due to conflict with recovery: its transaction holds a lock that "
                     "keeps the standby from catching up");
        return false;
    }
    client_start_waiting(client);
    positions_await(pools, &client->waiter, may_leave ? client->pending->route.waits_until_ns : UINT64_MAX);
    return false;
}

/* What a name stood for before the last DDL is no ground for keeping a statement here. */
static void follow_definitions(struct pool *pool)
{
    uint64_t redefined_ns = writes_read(&pool->writes->redefined_ns);
    if (redefined_ns <= pool->defined_ns)
        return;
    const struct herd_position *position = positions_find(pool->pools, pool->key.backend_id);
    bool is_tracked = position != NULL && pool->rules.settings.read_consistency != HERD_CONSISTENCY_EVENTUAL;
    pool->defined_ns = is_tracked ? size_min(redefined_ns, position->fresh_ns) : redefined_ns;
    catalog_doubt_all(&pool->catalog);
    /* Under "client", nothing else may ask whether the standby has got there. */
    if (pool->defined_ns < redefined_ns)
        positions_judge(pool->pools, pool->key.backend_id, &(struct read_needs){.written_ns = redefined_ns});
}

/* Whether it would pin the client, or end the read-only transaction and go on to what needs the primary. */
static bool cannot_run(const struct client *client, struct effects effects, uint64_t reached)
{
    const struct herd_pool_settings *settings = &client->pool->rules.settings;
    if (client->session.pins != 0)
        return false;
    bool sets = effects_name(effects, SQL_NAME_SET) || effects_name(effects, SQL_NAME_SET_PARAMETER);
    if (reads_rule_out(reached) || (sets && settings->session_state == HERD_STATE_PIN))
        return true;
    if (!(effects.bits & SQL_ENDS))
        return false;
    return reads_judge_statement(effects, reached) == HERD_PRIMARY_WRITES ||
           ((effects.bits & SQL_BEGINS_UNDECLARED) &&
            reads_judge_beginning(&client->session, (enum herd_reads)settings->reads, effects.bits) != 0);
}

static void refuse(struct client *client)
{
    client_stay_on_primary(client, UINT64_MAX);
    report_write(client_refusal(client), "ERROR", "40001",
                 "Run the transaction again: this connection now stays on the primary.",
                 "pgherd began this read-only transaction on a standby, where this statement cannot run");
}

void standby_review_long(struct assignment *assignment, const struct request *request)
{
    if (cannot_run(assignment->client, request->effects, request->reached))
        refuse(assignment->client);
}

static bool admit_by_effects(struct assignment *assignment, struct request *request)
{
    struct client *client = assignment->client;
    struct session *session = &assignment->session;
    uint64_t reached = session_reached_by(session, request->effects);
    if ((reached & CATALOG_UNREAD) && pipeline_is_at_rest(&session->pipeline) &&
        !check_look_up(session, request, false))
        return false;
    bool is_ruled_out = cannot_run(client, request->effects, reached);
    unsigned reason =
        has_no_text(request) ? HERD_PRIMARY_UNKNOWN_CODE : reads_judge_statement(request->effects, reached);
    if (reason == 0 && is_ruled_out)
        reason = HERD_PRIMARY_NOT_DECLARED;
    if (reason != 0 && rerun_is_possible(assignment)) {
        /* So that the next check reads its names, and the next such statement need not leave. */
        if (reached & CATALOG_UNREAD)
            reach_add(&session->reach, session_catalog(session), request->effects);
        session->reach.needs_check_after = UINT64_MAX;
        return leave(assignment, reason);
    }
    if (is_ruled_out)
        refuse(client);
    return !is_ruled_out;
}

/* Under REPEATABLE READ only the first statement takes a snapshot. In doubt, each is taken to. */
static void follow_snapshot(struct assignment *assignment, uint64_t bits)
{
    if (!assignment->has_snapshot && (bits & SQL_NOT_PLANNABLE))
        assignment->is_repeatable = (bits & (SQL_BEGINS_REPEATABLE | SQL_ENDS)) == SQL_BEGINS_REPEATABLE;
    assignment->has_snapshot |= assignment->is_repeatable && (bits & SQL_EVALUATES);
}

bool standby_admit(struct assignment *assignment, struct request *request)
{
    struct client *client = assignment->client;
    struct route *route = &client->pending->route;
    struct pipeline *pipeline = assignment_pipeline(assignment);
    struct rerun *rerun = &assignment->rerun;
    if (route->is_admitted)
        return true;
    if (pipeline_is_at_rest(pipeline)) {
        rerun_begin(assignment);
        assignment->has_snapshot = assignment->is_repeatable = false;
        unsigned reason = rerun_is_possible(assignment) ? judge_beginning(assignment) : 0;
        if (reason != 0)
            return leave(assignment, reason);
    }
    uint64_t bits = request->effects.bits | (has_no_text(request) ? SQL_EVALUATES : 0) |
                    (has_no_text(request) && request->type == 'Q' ? SQL_ENDS : 0);
    bool runs = request->type == 'Q' || request->type == 'B';
    bool ends = runs && (bits & SQL_ENDS);
    if (ends)
        assignment->has_snapshot = assignment->is_repeatable = false;
    if ((bits & SQL_EVALUATES) && (pipeline->status != 'E' || ends)) {
        if (!admit_by_position(assignment))
            return false;
        if (!pipeline->batch_open && request->progress->look_ups == 0)
            follow_definitions(client->pool);
    }
    if (!admit_by_effects(assignment, request))
        return false;

    if (rerun->is_recording && !rerun->holds && !batch_is_whole(client))
        rerun_give_up(assignment);
    rerun->holds = rerun->is_recording;
    rerun->has_worked |= (bits & SQL_DOES_WORK) != 0;
    if (runs)
        follow_snapshot(assignment, bits);
    assignment->has_ended |= ends && request->type == 'B';
    route->is_admitted = true;
    return true;
}
