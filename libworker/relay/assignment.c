#include "relay/assignment.h"

#include <stdlib.h>

#include "base/log.h"
#include "pool/queue.h"
#include "pool/resting.h"
#include "relay/cancel.h"
#include "relay/cleaning.h"
#include "relay/deadlines.h"
#include "relay/downstream.h"
#include "relay/keeping.h"
#include "relay/responses.h"
#include "relay/startup.h"
#include "relay/trace.h"
#include "wire/report.h"
#include "wire/writer.h"

static void on_server_ready(void *holder)
{
    assignment_run(holder);
}

static void on_server_wake(void *holder)
{
    assignment_wake(holder);
}

static void on_task(struct task *task)
{
    assignment_run(CONTAINER_OF(task, struct assignment, task));
}

static void on_timer(struct timer *timer)
{
    assignment_wake(CONTAINER_OF(timer, struct assignment, timer));
}

static struct assignment *take_spare(struct relay *relay)
{
    if (list_is_empty(&relay->spare_assignments))
        return memory_zeroed(sizeof(struct assignment));
    return CONTAINER_OF(list_take_first(&relay->spare_assignments), struct assignment, spare_link);
}

struct assignment *assignment_attach(struct client *client, struct server *server)
{
    struct relay *relay = client->relay;
    struct assignment *assignment = take_spare(relay);
    memset(&assignment->spare_link, 0, sizeof *assignment - offsetof(struct assignment, spare_link));
    assignment->relay = relay;
    assignment->client = client;
    assignment->server = server;
    assignment->task.run = on_task;
    assignment->timer.expired = on_timer;
    list_init(&assignment->cancel_requests);
    session_begin(&assignment->session, &client->session, server);
    relay->assignments++;
    client->assignment = assignment;
    client->entry->server_pid = server->lease.server_pid;
    client->waiter.last_lease = server->lease.id;
    server->holder = assignment;
    server->holder_ready = on_server_ready;
    server->holder_wake = on_server_wake;
    server_show(server, HERD_SERVER_ACTIVE, client->entry->id);
    return assignment;
}

void assignment_begin(struct client *client, struct server *server)
{
    struct assignment *assignment = assignment_attach(client, server);
    sequence_values_leave_server(&client->session.sequences);
    assignment->reserved = true;
    if (client->greeted)
        histogram_add(&client->pool->entry->counters.wait_time, client_now(client) - client->waiter.since_ns);
    else
        assignment_wake(assignment);
}

static void part_from_client(struct assignment *assignment)
{
    assignment->client->assignment = NULL;
    assignment->client->entry->server_pid = 0;
    assignment->client = NULL;
}

void assignment_abandon(struct assignment *assignment)
{
    cleaning_start(assignment);
    part_from_client(assignment);
    assignment_wake(assignment);
}

struct server *assignment_detach(struct assignment *assignment)
{
    struct relay *relay = assignment->relay;
    cancel_abandon(assignment);
    resting_set(assignment->server, REST_NONE, KEEP_NONE);
    assignment->server->kept_until_ns = 0;
    session_end(&assignment->session);
    if (assignment->client != NULL)
        part_from_client(assignment);
    else
        client_session_release(&assignment->cleaning.departed);
    parameters_drop(assignment->asked);
    buffer_release(&assignment->riding.input);
    buffer_release(&assignment->substitute);
    if (assignment->long_query != NULL)
        sql_findings_release(&assignment->long_query->findings);
    free(assignment->long_query);
    timer_stop(&relay->process->loop, &assignment->timer);
    task_cancel(&assignment->task);
    list_prepend(&relay->spare_assignments, &assignment->spare_link);
    relay->assignments--;
    return assignment->server;
}

static void release(struct assignment *assignment)
{
    assignment->server->doomed |= assignment_pipeline(assignment)->stray_syncs > 0;
    queue_release(assignment_detach(assignment));
}

static void close_server(struct assignment *assignment)
{
    const struct pipeline *pipeline = assignment_pipeline(assignment);
    struct server *server = assignment->server;
    bool may_be_running = !pipeline_is_empty(pipeline) || assignment->cleaning.is_given_up;
    if (!pipeline_has_several_batches(pipeline))
        server->lease.flags &= ~(uint32_t)HERD_LEASE_PIPELINED;
    server_close(assignment_detach(assignment), may_be_running ? HERD_LEASE_BUSY : 0);
}

/* The client goes back to the queue if it has a message, and never learns of this server. */
static void start_over(struct assignment *assignment)
{
    struct client *client = assignment->client;
    if (!session_is_settled(&assignment->session)) /* it may have advanced them, and an error is better */
        sequence_values_clear(&client->session.sequences);
    client_clear_progress(client);
    close_server(assignment);
    client_wake(client);
}

static void lose_server(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct bytes refusal = buffer_bytes(&assignment->server->login);
    if (client != NULL && !client->greeted && refusal.size > 0) {
        report_rewrite(client_refusal(client), refusal, (struct report_changes){0});
    } else if (client != NULL && !assignment->told_of_loss && keeping_is_expendable(assignment)) {
        start_over(assignment);
        return;
    } else if (client != NULL) {
        LOG_WARNING("a client of database \"%s\" lost its server connection (process %u)",
                    client->pool->key.database, assignment->server->lease.server_pid);
        if (assignment->told_of_loss || assignment->muted)
            client_close(client);
        else
            client_fail(client, "08006", "If a transaction was committing, its outcome is unknown.",
                        "pgherd lost the connection to the database server");
    }
    close_server(assignment);
}

void assignment_take_news(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct session *session = &assignment->session;
    if (buffer_size(&session->refusal) > 0 && assignment->reserved)
        write_bytes(client_refusal(client), buffer_bytes(&session->refusal));
    buffer_release(&session->refusal);
    if (session->probe.has_audit_result)
        trace_state(client, session->probe.pins);
    session->probe.has_audit_result = false;
    if (client->session.pins != client->entry->pins)
        client_count_pins(client);
    client->entry->told_pid = client->session.told_pid;
    if (assignment->server->rest != REST_UNSETTLED)
        client->entry->server_pid = assignment->server->lease.server_pid;
    if (session->is_broken && !assignment->lost)
        assignment_wake(assignment);
}

/* Called with every reply in. Returns false if the server is to be released. */
static bool advance(struct assignment *assignment)
{
    struct client *client = assignment->client;
    assignment->unsettled = false;
    if (client->passing > 0 && !client->discarding)
        return true;
    bool is_ready = session_advance(&assignment->session);
    assignment_take_news(assignment);
    if (assignment->ready_held && response_may_send_ready(assignment))
        response_send_held_ready(assignment);
    if (!is_ready || (!client->greeted && !startup_learn(assignment)) || assignment->reserved ||
        !assignment_is_between_transactions(assignment))
        return true;
    /* A permit that has just been granted is for the message that waited for it. */
    if (client->may_pin && client->session.pins == 0 && !client->pending.waited)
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
    }
    if (assignment->client != NULL)
        client_flush(client);

    bool is_quiet = assignment_is_quiet(assignment);
    assignment->lost |= assignment->session.is_broken;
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
}
