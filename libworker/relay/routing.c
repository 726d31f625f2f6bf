#include "relay/routing.h"

#include "base/random.h"
#include "pool/pools.h"
#include "pool/readers.h"
#include "protocol/report.h"
#include "relay/batches.h"
#include "relay/keeping.h"
#include "relay/lifecycle.h"
#include "relay/rerun.h"
#include "session/reads.h"
#include "session/work.h"

/* Another standby must first be asked about, and given the session, so a client mostly stays. */
enum {
    CHOOSES_AGAIN_ONE_IN = 4,
    CHOOSES_AGAIN_AFTER_MS = 100
};

static bool is_on_standby(const struct client *client)
{
    return client->assignment != NULL ? assignment_is_on_standby(client->assignment)
                                      : client->pool->rules.is_for_reads;
}

static void judge(struct client *client)
{
    struct route *route = &client->pending->route;
    route->is_judged = true;
    if (client->pool->rules.settings.reads == HERD_READS_PRIMARY || client->reads.hidden_batches > 0) {
        route->reason = HERD_PRIMARY_STANDBY_FAILED;
        return;
    }
    if (!batch_is_whole(client)) {
        route->reason = HERD_PRIMARY_PIPELINED;
        route->is_counted = batch_awaits_description(client); /* what follows is judged by itself */
        return;
    }
    /* A standby can be asked about a name as well as the primary. */
    struct batch_survey survey = batch_survey(client, is_on_standby(client) ? CATALOG_UNREAD : 0);
    route->reason = (uint8_t)survey.reason;
    route->is_indifferent = survey.reason == 0 && (survey.bits & ~SQL_NOT_ASCII) == 0;
    if (survey.reason == 0 && !route->is_indifferent)
        route->reason = (uint8_t)reads_judge_beginning(
            &client->session, (enum herd_reads)client->pool->rules.settings.reads, survey.bits);
    route->lot = route->reason == 0 ? (uint16_t)random_u64() : 0;
    uint16_t now_ms = (uint16_t)(client_now(client) / MILLISECOND);
    route->chooses_again = route->reason == 0 && route->lot % CHOOSES_AGAIN_ONE_IN == 0 &&
                           (uint16_t)(now_ms - client->reads.chosen_ms) >= CHOOSES_AGAIN_AFTER_MS;
    if (route->chooses_again)
        client->reads.chosen_ms = now_ms;
}

static bool belongs_to_primary(const struct client *client)
{
    return client->listener != NULL || client->may_pin || client_is_in_session_mode(client) ||
           (client->assignment != NULL && !keeping_allows_change(client->assignment));
}

/* Returns whether the client is in that pool now. */
static bool go_to(struct client *client, const struct herd_pool_key *key)
{
    struct route *route = &client->pending->route;
    if (client->assignment != NULL) {
        route->is_leaving = true;
        if (assignment_has_only_prepared(client->assignment))
            work_end_batch(&client->assignment->session);
        assignment_wake(client->assignment);
        return false;
    }
    struct pool *pool = pools_obtain(&client->relay->pools, key);
    if (pool == NULL) {
        report_write(client_refusal(client), "ERROR", "53300", "Raise pool.max_pools.",
                     "pgherd has too many pools");
        return false;
    }
    client_count_pins(client);
    client_change_pool(client, pool);
    route->waits_until_ns = 0;
    return true;
}

static bool go_to_primary(struct client *client, unsigned reason)
{
    struct route *route = &client->pending->route;
    route->reason = (uint8_t)reason;
    bool is_stuck = client->assignment != NULL && keeping_is_needed(client->assignment);
    if (is_on_standby(client) && !is_stuck) {
        struct herd_login_names names = client_names(client);
        struct herd_pool_key key = pools_route(&client->relay->pools, &names);
        if (!go_to(client, &key))
            return false;
    }
    if (!route->is_counted && !is_on_standby(client))
        client->pool->entry->counters.on_primary[reason]++;
    route->is_counted = true;
    client->entry->primary_reason = (uint8_t)reason;
    return true;
}

static bool go_to_standby(struct client *client)
{
    struct route *route = &client->pending->route;
    struct read_needs needs = client_read_needs(client);
    struct reader_wish wish = {
        .needs = client->pool->rules.settings.read_consistency != HERD_CONSISTENCY_EVENTUAL ? &needs : NULL,
        .lot = route->lot,
        .stays = !route->chooses_again,
        .may_wait = client_may_wait_for_standby(client)};
    struct reader_choice choice = readers_choose(client->pool, &wish);
    if (choice.key.backend_id == 0)
        return go_to_primary(client,
                             choice.has_candidates ? HERD_PRIMARY_STANDBY_BEHIND : HERD_PRIMARY_NO_STANDBY);
    if (!choice.is_ready) {
        /* Parting takes a round trip too. */
        if (client->assignment != NULL && choice.key.backend_id != client->pool->key.backend_id)
            go_to(client, &choice.key);
        client_start_waiting(client);
        positions_await(&client->relay->pools, &client->waiter, route->waits_until_ns);
        return false;
    }
    client->entry->primary_reason = 0;
    route->chooses_again &=
        client->assignment != NULL; /* the load that it has just added must not turn it back */
    return choice.key.backend_id == client->pool->key.backend_id || go_to(client, &choice.key);
}

bool routing_needs_input(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    const struct pending *pending = client->pending;
    if (pending->route.is_judged || pending->has_server || buffer_size(&pending->refusal) > 0 ||
        client_is_in_session_mode(client))
        return false;
    bool may_move = assignment == NULL || assignment->rerun.is_recording ||
                    pipeline_is_at_rest(&assignment->session.pipeline) ||
                    assignment_has_only_prepared(assignment);
    return may_move && batch_is_only_begun(client);
}

/* What follows a COMMIT in its batch is a new transaction, which may need the primary. */
static void end_batch_after_commit(struct assignment *assignment)
{
    if (!pipeline_await(assignment_pipeline(assignment)))
        return;
    assignment->has_ended = false;
    rerun_give_up(assignment);
    work_end_batch(&assignment->session);
}

bool routing_choose(struct client *client, char type)
{
    struct route *route = &client->pending->route;
    struct assignment *assignment = client->assignment;
    if (client->pending->has_server)
        return true;
    if (assignment != NULL) {
        struct pipeline *pipeline = assignment_pipeline(assignment);
        /* Whether the transaction goes on must be known. */
        if (assignment->is_for_reads && pipeline->client_batches > 0)
            return pipeline_await(pipeline);
        assignment->has_ended &= pipeline->batch_open;
        if (assignment->has_ended && type != 'D' && type != 'E') {
            end_batch_after_commit(assignment);
            return false;
        }
        bool may_move = pipeline_is_at_rest(pipeline) ||
                        (!assignment->is_for_reads && assignment_has_only_prepared(assignment));
        if (!may_move || assignment->session.must_restart)
            return true;
    }
    route->is_leaving = false;
    if (!route->is_judged)
        judge(client);
    if (route->is_indifferent)
        return true;
    if (route->reason == 0 && client_now(client) < client->reads.primary_until_ns)
        route->reason = HERD_PRIMARY_STANDBY_FAILED;
    if (route->reason != 0)
        return go_to_primary(client, route->reason);
    return belongs_to_primary(client) ? go_to_primary(client, HERD_PRIMARY_SESSION_STATE)
                                      : go_to_standby(client);
}

void routing_bring_back(struct client *client, uint64_t until_ns)
{
    struct assignment *assignment = client->assignment;
    client_stay_on_primary(client, until_ns);
    if (!is_on_standby(client))
        return;
    client->misrouted = true;
    client_wake(client);
    if (assignment == NULL)
        return;
    assignment->lost |= rerun_is_possible(assignment) && !session_may_have_state(&assignment->session);
    assignment_wake(assignment);
}

bool routing_admits_refusal(struct client *client)
{
    struct assignment *assignment = client->assignment;
    if (client->reads.hidden_batches > 0) { /* the client believes that its transaction is open */
        struct buffer *refusal = &client->pending->refusal;
        buffer_consume(refusal, FRAME_HEADER_SIZE);
        report_rewrite(&client->stream.out, buffer_bytes(refusal),
                       (struct report_changes){.severity = "FATAL"});
        client_close(client);
        return false;
    }
    if (assignment != NULL && client->pending->route.is_standbys_refusal && rerun_is_possible(assignment)) {
        rerun_on_primary(assignment, HERD_PRIMARY_STANDBY_FAILED);
        return false;
    }
    if (assignment != NULL && assignment->rerun.is_recording)
        rerun_give_up(assignment);
    return true;
}

/* The loop's time will not do: the server may have committed since that was read. */
void routing_note_answer(struct assignment *assignment)
{
    struct pool *pool = assignment->server->pool;
    uint64_t now_ns = clock_now_ns();
    uint32_t epoch = 0;
    if (assignment_is_on_standby(assignment)) {
        epoch = assignment->standby_epoch;
    } else {
        uint64_t reached = assignment->session.transaction.reached;
        writes_raise(&pool->writes->written_ns, now_ns);
        if (reached & SQL_OPAQUE)
            writes_raise(&assignment->relay->writes->everywhere.written_ns, now_ns);
        if ((reached & (SQL_CHANGES_SCHEMA | SQL_MAKES_TEMPORARY)) == SQL_CHANGES_SCHEMA)
            writes_raise(&pool->writes->redefined_ns, now_ns);
    }
    /* A standby that has not been found fresh has run nothing that reads, only such as BEGIN. */
    bool has_shown_nothing = assignment_is_on_standby(assignment) && epoch == 0 &&
                             pool->rules.settings.read_consistency != HERD_CONSISTENCY_EVENTUAL;
    if (assignment->client != NULL && !has_shown_nothing) {
        assignment->client->reads.seen_ns = now_ns;
        assignment->client->reads.seen_epoch = epoch;
    }
}
