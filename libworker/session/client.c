#include "session/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "pool/pins.h"
#include "pool/queue.h"
#include "session/deadlines.h"
#include "session/farewell.h"
#include "session/phases.h"
#include "session/statements.h"
#include "session/trace.h"
#include "session/upstream.h"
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

static void join_pool(struct client *client, struct pool *pool)
{
    client->pool = pool;
    client->entry->pool = board_pool_index(client->sessions->process->board, pool->entry);
    pool_join(pool);
}

struct client *client_create(struct sessions *sessions, struct stream *stream,
                             const struct client_identity *identity)
{
    struct pool *pool = pools_choose(&sessions->pools, &identity->names);
    struct herd_client_entry *entry = pool != NULL ? board_take_client(sessions->process->board) : NULL;
    if (entry == NULL) {
        report_write(&stream->out, "FATAL", "53300",
                     pool == NULL ? "Raise pool.max_pools." : "Raise workers.max.",
                     pool == NULL ? "pgherd has too many pools" : "a pgherd worker has too many clients");
        farewell(sessions, stream);
        return NULL;
    }
    struct client *client = memory_zeroed(sizeof *client);
    stream_move(&client->stream, stream, on_ready);
    client->sessions = sessions;
    client->entry = entry;
    client->task.run = on_task;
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
    list_append(&sessions->clients, &client->link);
    table_insert(&sessions->by_pid, &client->by_pid, identity->pid);
    return client;
}

void client_clear_pending(struct client *client)
{
    if (client->waiter.kind != WAIT_NONE)
        queue_withdraw(client->pool, &client->waiter);
    buffer_release(&client->pending.refusal);
    statement_drop(client->pending.statement);
    client->pending = (struct pending){0};
    if (client->exchange != NULL)
        client->exchange->reserved = false;
    else if (client->may_pin)
        client_set_pins(client, 0);
}

void client_forget(struct client *client)
{
    struct sessions *sessions = client->sessions;
    if (client->exchange != NULL)
        exchange_abandon(client->exchange);
    client_clear_pending(client);
    statements_forget_named(client);
    prepared_drop(client->unnamed);
    parameters_drop(client->startup);
    parameters_drop(client->settings);
    parameters_drop(client->reported);
    timer_stop(&sessions->process->loop, &client->reminder);
    if (client->entry->state == HERD_CLIENT_WAITING)
        sessions->process->slot->waiting--;
    board_free_client(sessions->process->board, client->entry);
    pool_part(client->pool);
    table_remove(&sessions->by_pid, &client->by_pid);
    list_remove(&client->link);
    client->closed = true;
    client_wake(client);
    farewell(sessions, &client->stream);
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
    if (client->exchange == NULL || client->exchange->passing == 0 || client->exchange->discarding)
        report_write(&client->stream.out, "FATAL", sqlstate, hint, "%s", text);
    client->pool->entry->counters.errors++;
    client_close(client);
}

void client_flush(struct client *client)
{
    if (stream_needs_flush(&client->stream))
        bundle_flush(&client->sessions->bundle, &client->stream);
    if (client_is_to_move(client))
        stream_hurry(&client->stream); /* it cannot move with output queued */
}

struct buffer *client_refusal(struct client *client)
{
    queue_withdraw(client->pool, &client->waiter);
    client->pending.paused = false;
    client->pending.unjudged = false;
    buffer_release(&client->pending.refusal);
    client_wake(client);
    return &client->pending.refusal;
}

void client_report_parameters(struct client *client, struct parameters *reported)
{
    PARAMETERS_EACH (each, reported) {
        if (parameters_agree(client->reported, each.name, each.value))
            continue;
        write_parameter_status(&client->stream.out, each.name, each.value);
        if (strcmp(each.name, "application_name") == 0)
            name_copy(client->entry->application_name, sizeof client->entry->application_name, each.value);
    }
    parameters_assign(&client->reported, reported);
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
        if (pins & ~client->sessions->pins_logged & 1U << i)
            LOG_INFO("a client of database \"%s\" (user \"%s\", application \"%s\") is pinned to its server "
                     "by %s; "
                     "further pins for this cause are not logged",
                     client->pool->key.database, client->pool->key.user, client->entry->application_name,
                     causes[i]);
    }
    client->sessions->pins_logged |= pins;
}

void client_set_pins(struct client *client, uint8_t pins)
{
    struct pool *pool = client->pool;
    uint32_t change = (uint32_t)((pins != 0) - (client->pins != 0));
    pool->entry->pinned += change;
    client->sessions->process->slot->pinned += change;
    pool->entry->counters.pins += change == 1;
    log_first_pins(client, pins);
    client->pins = pins;
    client->entry->pins = pins;

    if (pins != 0 && !client->may_pin)
        pins_force(pool);
    else if (pins == 0 && client->may_pin)
        pins_give_up(pool);
    client->may_pin = pins != 0;
    /* A statement sent ahead has pinned it meanwhile. Leave granted on top of that would never be given up.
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
    struct pool *pool = pools_choose(&client->sessions->pools, &names);
    client->misrouted = false;
    if (pool == NULL) {
        client_fail(client, "53300", "Raise pool.max_pools.", "pgherd has too many pools");
    } else if (pool != old) {
        queue_withdraw(old, &client->waiter);
        client_set_pins(client, 0);
        client_change_pool(client, pool);
    }
}
