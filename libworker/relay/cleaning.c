#include "relay/cleaning.h"

#include "base/clock.h"
#include "pool/queue.h"
#include "pool/resting.h"
#include "relay/cancel.h"
#include "relay/listening.h"
#include "session/check.h"

enum {
    MAX_ROUNDS = 40,
    PIPELINE_ROUNDS = 8, /* for all but the last of several batches */
    READS_PER_CANCEL = 4,
    UNSETTLED_MAX = 6 /* with more, so many server processes take turns that each runs cold */
};

/* A cancel that arrives before its statement has begun does nothing, so it is repeated. */
static const uint64_t ROUND_NS = 250 * MILLISECOND;

/* A cancel ends one batch and lets the next commit. Without the pooler, no client that merely vanished would
 * lose a transaction from the middle of its pipeline, so only the last is cancelled. */
static bool runs_last_batch(const struct assignment *assignment)
{
    const struct pipeline *pipeline = &assignment->session.pipeline;
    return pipeline_serves_client(pipeline) && !pipeline_has_several_batches(pipeline);
}

static void cancel_what_runs(struct assignment *assignment)
{
    if (runs_last_batch(assignment))
        cancel_on_server(assignment);
}

bool cleaning_admits_read(struct assignment *assignment)
{
    if (!runs_last_batch(assignment))
        return true;
    if (assignment->cancel == NULL && ++assignment->cleaning.reads % READS_PER_CANCEL == 0)
        cancel_on_server(assignment);
    return assignment->cancel == NULL;
}

static void on_round(struct timer *timer)
{
    struct assignment *assignment = CONTAINER_OF(timer, struct assignment, timer);
    struct loop *loop = &assignment->relay->process->loop;
    bool has_several = pipeline_has_several_batches(assignment_pipeline(assignment));
    assignment->cleaning.is_given_up =
        ++assignment->cleaning.rounds > (has_several ? PIPELINE_ROUNDS : MAX_ROUNDS);
    assignment_wake(assignment);
    if (assignment->cleaning.is_given_up)
        return;
    cancel_what_runs(assignment);
    timer_start(loop, timer, loop->now_ns + ROUND_NS);
}

static void begin(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct pipeline *pipeline = assignment_pipeline(assignment);
    bool half_sent = client->passing > 0 && !client->discarding;
    bool was_ended = !client->stream.hung_up && !client->stream.ended && !client->stream.broken;
    assignment->cleaning.departed = client->session;
    client->session = (struct client_session){0};
    cleanup_begin(&assignment->session, &assignment->cleaning.departed, assignment->used);
    assignment->streaming.is_dropped = true;
    assignment->session.channels.are_on_server |= assignment->listening.stage != LISTENING_AT_REST;
    if (assignment->server->rest != REST_UNSETTLED) {
        resting_set(assignment->server, REST_NONE, KEEP_NONE);
        server_show(assignment->server, HERD_SERVER_CLEANING, 0);
    }
    assignment->cleaning.is_given_up =
        assignment->lost || half_sent || (was_ended && pipeline_has_several_batches(pipeline));
    if (assignment->cleaning.is_given_up)
        return;
    if (!pipeline_await(pipeline))
        cancel_what_runs(assignment);
    assignment->timer.expired = on_round;
    timer_start(&assignment->relay->process->loop, &assignment->timer, client_now(client) + ROUND_NS);
}

void cleaning_start(struct assignment *assignment)
{
    begin(assignment);
    assignment_part_from_client(assignment);
    assignment_wake(assignment);
}

/* A server that lacks only its catalog check goes on resting as it did with its client, so that one check
 * serves many clients that have come and gone. */
static bool rests_until_check(struct assignment *assignment)
{
    const struct session *session = &assignment->session;
    struct loop *loop = &assignment->relay->process->loop;
    const struct server *server = assignment->server;
    if (server->rest != REST_UNSETTLED || !pipeline_is_at_rest(&session->pipeline) ||
        session_is_busy(session) || session_may_have_state(session) || session->channels.are_on_server ||
        reach_is_confirmed(&session->reach))
        return false;
    /* With no other client in this worker, there is none to share it with. */
    if (server->pool->entry->clients == 0 || server->pool->unsettled_count > UNSETTLED_MAX ||
        loop->now_ns >= check_due_ns(session) || queue_wants_server(server) || server->must_close ||
        !pool_is_open(server->pool) || assignment->relay->departure != DEPARTURE_NONE)
        return false;
    timer_ring_by(loop, &assignment->timer, check_due_ns(session));
    return true;
}

enum cleanup_outcome cleaning_advance(struct assignment *assignment, bool is_quiet)
{
    const struct pipeline *pipeline = assignment_pipeline(assignment);
    if (assignment->cleaning.is_given_up || pipeline->copying_in || pipeline->stray_syncs > 0)
        return CLEANUP_FAILED;
    if (is_quiet && rests_until_check(assignment))
        return CLEANUP_CONTINUES;
    enum cleanup_outcome outcome = is_quiet ? cleanup_advance(&assignment->session) : CLEANUP_CONTINUES;
    if (outcome == CLEANUP_CONTINUES && !assignment->server->is_reopening)
        stream_flush(&assignment->server->stream);
    return outcome == CLEANUP_DONE && !listening_settle_sender(assignment) ? CLEANUP_CONTINUES : outcome;
}
