#include "relay/assignment.h"

#include <stdlib.h>

#include "pool/resting.h"
#include "protocol/writer.h"

static void on_server_ready(void *holder)
{
    struct assignment *assignment = holder;
    assignment->relay->handlers.run_assignment(assignment);
}

static void on_server_wake(void *holder)
{
    assignment_wake(holder);
}

static void on_task(struct task *task)
{
    on_server_ready(CONTAINER_OF(task, struct assignment, task));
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
    assignment->is_for_reads = server->pool->rules.is_for_reads;
    assignment->task.run = on_task;
    assignment->timer.expired = on_timer;
    list_init(&assignment->cancel_requests);
    session_begin(&assignment->session, &client->session, server);
    relay->assignments++;
    client->assignment = assignment;
    client->entry->server_pid = server->lease.server_pid;
    server->entry->client_pid = client_known_pid(client);
    client->waiter.last_lease = server->lease.id;
    turns_begin_use(&client->waiter, server);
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
    client->pending.has_server = true;
    struct caller caller = client_caller(client);
    calls_note_wait(&caller, client_now(client) - client->waiter.since_ns);
    assignment_pipeline(assignment)->call = client->calls.serial;
    if (client->started)
        histogram_add(&client->pool->entry->counters.wait_time, client_now(client) - client->waiter.since_ns);
    else
        assignment_wake(assignment);
}

void assignment_part_from_client(struct assignment *assignment)
{
    request_withdraw(&assignment->listening.request);
    assignment->client->assignment = NULL;
    assignment->client->pending.has_server = false;
    assignment->client->entry->server_pid = 0;
    assignment->client = NULL;
}

struct server *assignment_detach(struct assignment *assignment)
{
    struct relay *relay = assignment->relay;
    resting_set(assignment->server, REST_NONE, KEEP_NONE);
    turns_end_use(assignment->server);
    assignment->server->kept_until_ns = 0;
    session_end(&assignment->session);
    if (assignment->client != NULL)
        assignment_part_from_client(assignment);
    else
        client_session_release(&assignment->cleaning.departed);
    parameters_drop(assignment->asked);
    buffer_release(&assignment->riding.input);
    if (assignment->is_for_reads)
        rerun_release(&assignment->rerun);
    buffer_release(&assignment->substitute);
    buffer_release(&assignment->listening.heard);
    buffer_release(&assignment->listening.unconverted);
    request_withdraw(&assignment->listening.sender_request);
    if (assignment->long_query != NULL)
        sql_findings_release(&assignment->long_query->findings);
    free(assignment->long_query);
    timer_stop(&relay->process->loop, &assignment->timer);
    task_cancel(&assignment->task);
    list_prepend(&relay->spare_assignments, &assignment->spare_link);
    relay->assignments--;
    return assignment->server;
}

void assignment_take_news(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct session *session = &assignment->session;
    if (buffer_size(&session->refusal) > 0 && assignment_is_reserved(assignment)) {
        write_bytes(client_refusal(client), buffer_bytes(&session->refusal));
        client->pending.route.is_standbys_refusal = assignment->is_for_reads;
    }
    buffer_release(&session->refusal);
    if (session->probe.has_audit_result)
        client_call_hook(client, HOOK_AUDIT, (struct bytes){0});
    session->probe.has_audit_result = false;
    if (client->session.pins != client->entry->pins)
        client_count_pins(client);
    if (assignment->server->user != client->waiter.application && assignment->server->rest == REST_NONE &&
        (client->session.pins != 0 || client_is_in_session_mode(client))) { /* it has changed its name */
        turns_end_use(assignment->server);
        turns_begin_use(&client->waiter, assignment->server);
    }
    client->entry->told_pid = client->session.told_pid;
    assignment->server->entry->client_pid = client_known_pid(client);
    if (assignment->server->rest != REST_UNSETTLED)
        client->entry->server_pid = assignment->server->lease.server_pid;
    if (session->is_broken && !assignment->lost)
        assignment_wake(assignment);
}
