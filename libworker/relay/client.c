#include "relay/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "pool/pins.h"
#include "pool/queue.h"
#include "relay/assignment.h"
#include "relay/deadlines.h"
#include "relay/lingering_close.h"
#include "relay/trace.h"
#include "relay/upstream.h"
#include "wire/report.h"
#include "wire/writer.h"

static void on_ready(struct stream *stream)
{
    upstream_run(CONTAINER_OF(stream, struct client, stream));
}

static void on_task(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, task);
    if (client->closed)
        free(client);
    else
        upstream_run(client);
}

static struct client *client_of(struct waiter *waiter)
{
    return CONTAINER_OF(waiter, struct client, waiter);
}

static void on_served(struct waiter *waiter, struct server *server)
{
    assignment_begin(client_of(waiter), server);
    client_wake(client_of(waiter));
}

static void on_refused(struct waiter *waiter, struct bytes error)
{
    struct client *client = client_of(waiter);
    struct buffer *refusal = client_refusal(client);
    report_rewrite(refusal, error, (struct report_changes){.severity = client->greeted ? "ERROR" : "FATAL"});
}

static void on_pin_granted(struct waiter *waiter)
{
    client_of(waiter)->may_pin = true;
    client_of(waiter)->pending.permitted_ns = client_now(client_of(waiter));
    client_wake(client_of(waiter));
}

static void on_news(struct waiter *waiter)
{
    client_wake(client_of(waiter));
}

static const struct waiter_handlers WAITER_HANDLERS = {on_served, on_refused, on_news, on_pin_granted,
                                                       on_news};

struct client *client_of_waiter(struct waiter *waiter)
{
    return waiter->handlers == &WAITER_HANDLERS ? client_of(waiter) : NULL;
}

static void join_pool(struct client *client, struct pool *pool)
{
    client->pool = pool;
    client->entry->pool = board_pool_index(client->relay->process->board, pool->entry);
    pool_join(pool);
}

struct client *client_create(struct relay *relay, struct stream *stream,
                             const struct client_identity *identity)
{
    struct pool *pool = pools_choose(&relay->pools, &identity->names);
    struct herd_client_entry *entry = pool != NULL ? board_take_client(relay->process->board) : NULL;
    if (entry == NULL) {
        report_write(&stream->out, "FATAL", "53300",
                     pool == NULL ? "Raise pool.max_pools." : "Raise workers.max.",
                     pool == NULL ? "pgherd has too many pools" : "a pgherd worker has too many clients");
        lingering_close(relay, stream);
        return NULL;
    }
    struct client *client = memory_zeroed(sizeof *client);
    stream_move(&client->stream, stream, on_ready);
    client->relay = relay;
    client->entry = entry;
    client->task.run = on_task;
    client->waiter.handlers = &WAITER_HANDLERS;
    client->reminder.expired = deadlines_on_reminder;
    client->key_size = (uint8_t)size_min(identity->key_size, sizeof client->key);
    memcpy(client->key, identity->key, sizeof client->key);
    entry->id = identity->id;
    entry->pid = identity->pid;
    entry->peer = identity->peer;
    entry->connected_ns = identity->connected_ns;
    entry->since_ns = client_now(client);
    entry->tls = !stream_is_plain(&client->stream);
    entry->state = HERD_CLIENT_GREETING;
    join_pool(client, pool);
    list_append(&relay->clients, &client->link);
    table_insert(&relay->by_pid, &client->by_pid, identity->pid);
    return client;
}

void client_clear_progress(struct client *client)
{
    buffer_release(&client->pending.progress.pids);
    client->pending.progress = (struct progress){0};
    client->pending.pid_ticket = 0;
}

void client_clear_pending(struct client *client)
{
    if (client->waiter.kind != WAIT_NONE)
        queue_withdraw(client->pool, &client->waiter);
    buffer_release(&client->pending.refusal);
    buffer_release(&client->pending.progress.pids);
    statement_drop(client->pending.statement);
    client->pending = (struct pending){0};
    if (client->assignment != NULL)
        client->assignment->reserved = false;
    else if (client->may_pin)
        client_count_pins(client);
}

void client_forget(struct client *client)
{
    struct relay *relay = client->relay;
    if (client->assignment != NULL)
        assignment_abandon(client->assignment);
    client_session_release(&client->session);
    client_clear_pending(client);
    client_count_pins(client);
    timer_stop(&relay->process->loop, &client->reminder);
    if (client->entry->state == HERD_CLIENT_WAITING)
        relay->process->slot->waiting--;
    board_free_client(relay->process->board, client->entry);
    pool_part(client->pool);
    table_remove(&relay->by_pid, &client->by_pid);
    list_remove(&client->link);
    client->closed = true;
    client_wake(client);
    lingering_close(relay, &client->stream);
}

void client_close(struct client *client)
{
    if (client->greeted)
        trace_event(client, HERD_TRACE_DISCONNECT, (struct bytes){0});
    client_forget(client);
}

void client_fail(struct client *client, const char *sqlstate, const char *hint, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* In the middle of a row there is no place for an error. */
    if (client->assignment == NULL || client->assignment->passage.left == 0 ||
        client->assignment->passage.is_dropped)
        report_write(&client->stream.out, "FATAL", sqlstate, hint, "%s", text);
    client->pool->entry->counters.errors++;
    client_close(client);
}

void client_flush(struct client *client)
{
    if (stream_needs_flush(&client->stream))
        bundle_flush(&client->relay->bundle, &client->stream);
    if (client_is_to_move(client))
        stream_hurry(&client->stream); /* it cannot move with output queued */
}

struct buffer *client_refusal(struct client *client)
{
    queue_withdraw(client->pool, &client->waiter);
    client->pending.unjudged = false;
    buffer_release(&client->pending.refusal);
    client_wake(client);
    return &client->pending.refusal;
}

void client_report_parameters(struct client *client, struct parameters *reported)
{
    PARAMETERS_EACH (each, reported) {
        if (parameters_agree(client->session.state.reported, each.name, each.value))
            continue;
        write_parameter_status(&client->stream.out, each.name, each.value);
        if (strcmp(each.name, "application_name") == 0)
            name_copy(client->entry->application_name, sizeof client->entry->application_name, each.value);
    }
    parameters_assign(&client->session.state.reported, reported);
}

static void log_first_pins(struct client *client, uint8_t pins)
{
    static const char *const causes[] = {"LISTEN",
                                         "a temporary object",
                                         "a session advisory lock",
                                         "a cursor WITH HOLD",
                                         "SQL PREPARE",
                                         "a changed setting",
                                         "a change of state that could not be read"};
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (pins & ~client->relay->pins_logged & 1U << i)
            LOG_INFO("a client of database \"%s\" (user \"%s\", application \"%s\") is pinned to its server "
                     "by %s; "
                     "further pins for this cause are not logged",
                     client->pool->key.database, client->pool->key.user, client->entry->application_name,
                     causes[i]);
    }
    client->relay->pins_logged |= pins;
}

void client_count_pins(struct client *client)
{
    struct pool *pool = client->pool;
    uint8_t pins = client->session.pins;
    uint32_t change = (uint32_t)((pins != 0) - (client->entry->pins != 0));
    pool->entry->pinned += change;
    client->relay->process->slot->pinned += change;
    pool->entry->counters.pins += change == 1;
    log_first_pins(client, pins);
    client->entry->pins = pins;

    if (pins != 0 && !client->may_pin)
        pins_force(pool);
    else if (pins == 0 && client->may_pin)
        pins_give_up(pool);
    client->may_pin = pins != 0;
    /* A statement sent ahead has pinned it meanwhile. A permit granted on top of that would never be given
     * up.
     */
    if (client->may_pin && client->waiter.kind == WAIT_PIN) {
        queue_withdraw(pool, &client->waiter);
        client_wake(client);
    }
}

void client_change_pool(struct client *client, struct pool *pool)
{
    pool_part(client->pool);
    join_pool(client, pool);
}

void client_reroute(struct client *client)
{
    struct pool *old = client->pool;
    struct herd_login_names names = pool_names(old);
    struct pool *pool = pools_choose(&client->relay->pools, &names);
    client->misrouted = false;
    if (pool == NULL) {
        client_fail(client, "53300", "Raise pool.max_pools.", "pgherd has too many pools");
    } else if (pool != old) {
        queue_withdraw(old, &client->waiter);
        client_count_pins(client);
        client_change_pool(client, pool);
    }
}
