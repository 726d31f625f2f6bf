#include "relay/assignment_run.h"

#include "base/log.h"
#include "pool/queue.h"
#include "protocol/report.h"
#include "relay/activity.h"
#include "relay/cancel.h"
#include "relay/cleaning.h"
#include "relay/deadlines.h"
#include "relay/downstream.h"
#include "relay/keeping.h"
#include "relay/lifecycle.h"
#include "relay/listening.h"
#include "relay/rerun.h"
#include "relay/responses.h"
#include "relay/startup.h"

static void release(struct assignment *assignment)
{
    assignment->server->must_close |= assignment_pipeline(assignment)->stray_syncs > 0;
    cancel_abandon(assignment);
    queue_release(assignment_detach(assignment));
}

static void close_server(struct assignment *assignment)
{
    const struct pipeline *pipeline = assignment_pipeline(assignment);
    struct server *server = assignment->server;
    bool may_be_running = !pipeline_is_empty(pipeline) || assignment->cleaning.is_given_up;
    if (!pipeline_has_several_batches(pipeline))
        server->lease.flags &= ~(uint32_t)HERD_LEASE_PIPELINED;
    cancel_abandon(assignment);
    server_close(assignment_detach(assignment), may_be_running ? HERD_LEASE_BUSY : 0);
}

/* The client goes back to the queue if it has a message, and never learns of this server. */
static void start_over(struct assignment *assignment)
{
    struct client *client = assignment->client;
    /* It may have advanced them, and an error is better. */
    if (!session_is_settled(&assignment->session) && !assignment_is_on_standby(assignment))
        sequence_values_lose_all(&client->session.sequences);
    client_clear_progress(client);
    close_server(assignment);
    client_wake(client);
}

/* Or one that has been taken back already. */
static bool is_read_to_run_again(const struct assignment *assignment)
{
    return assignment->is_for_reads && !assignment->told_of_loss &&
           (rerun_is_possible(assignment) || assignment->client->pending->route.is_leaving) &&
           !session_may_have_state(&assignment->session);
}

/* A standby that has frozen is not waited for by a client that can do without it. */
static bool waits_in_vain(const struct assignment *assignment)
{
    return assignment->is_for_reads && assignment->server->pool->rules.is_down &&
           assignment->client != NULL &&
           (is_read_to_run_again(assignment) || keeping_is_expendable(assignment));
}

static void lose_server(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct bytes refusal = buffer_bytes(&assignment->server->login);
    if (client != NULL && !client->started && refusal.size > 0) {
        report_rewrite(client_refusal(client), refusal, (struct report_changes){0});
    } else if (client != NULL && is_read_to_run_again(assignment)) {
        if (rerun_is_possible(assignment))
            rerun_on_primary(assignment, HERD_PRIMARY_STANDBY_FAILED);
        start_over(assignment);
        return;
    } else if (client != NULL && !assignment->told_of_loss && keeping_is_expendable(assignment)) {
        start_over(assignment);
        return;
    } else if (client != NULL) {
        LOG_WARNING("a client of database \"%s\" lost its server connection (process %u)",
                    client->pool->key.database, assignment->server->lease.server_pid);
        activity_report(client, HERD_INCIDENT_SERVER_LOST, "a client lost its server connection");
        if (assignment->told_of_loss || assignment->muted)
            client_close(client);
        else
            client_fail(client, "08006", "If a transaction was committing, its outcome is unknown.",
                        "pgherd lost the connection to the database server");
    }
    close_server(assignment);
}

/* Called with every reply in. Returns false if the server is to be released. */
static bool advance(struct assignment *assignment)
{
    struct client *client = assignment->client;
    assignment->unsettled = false;
    if (client->passing > 0 && !client->discarding)
        return true;
    bool is_ready = session_advance(&assignment->session) &&
                    (!assignment_is_between_transactions(assignment) || listening_advance(assignment));
    assignment_take_news(assignment);
    if (assignment->ready_held && response_may_send_ready(assignment))
        response_send_held_ready(assignment);
    if (!is_ready || (!client->started && !startup_learn(assignment)) || assignment_is_reserved(assignment) ||
        !assignment_is_between_transactions(assignment))
        return true;
    /* A permit that has just been granted is for the message that waited for it. */
    if (client->may_pin && client->session.pins == 0 && !client->pending->waited)
        client_count_pins(client);
    return keeping_review(assignment);
}

static bool client_has_business(const struct client *client)
{
    return buffer_size(&client->stream.in) > 0 || client->stream.readable || client->misrouted ||
           client->relay->departure != DEPARTURE_NONE || client_is_to_move(client);
}

void assignment_run(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct server *server = assignment->server;
    if (!server->is_reopening) {
        stream_hurry(&server->stream); /* the server may be released below */
        downstream_run(assignment);
        activity_pause(assignment);
    }
    if (assignment->client != NULL)
        client_flush(client);

    bool is_quiet = assignment_is_quiet(assignment);
    assignment->lost |= assignment->session.is_broken || waits_in_vain(assignment);
    if (assignment->lost) {
        lose_server(assignment);
    } else if (assignment->client == NULL) {
        enum cleanup_outcome outcome = cleaning_advance(assignment, is_quiet);
        if (outcome == CLEANUP_DONE)
            release(assignment);
        else if (outcome == CLEANUP_FAILED)
            close_server(assignment);
    } else if (is_quiet && !advance(assignment)) {
        release(assignment);
    } else {
        assignment_take_news(assignment);
        if (stream_needs_flush(&server->stream))
            stream_flush(&server->stream);
    }

    if (client == NULL || client->closed)
        return;
    if (client_has_business(client) || client->stream.broken || stream_needs_flush(&client->stream))
        client_wake(client);
    deadlines_review(client);
    client_end_pending_if_idle(client);
}
