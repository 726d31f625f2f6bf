#include "relay/lifecycle.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "pool/pools.h"
#include "pool/queue.h"
#include "pool/readers.h"
#include "protocol/report.h"
#include "relay/activity.h"
#include "relay/cleaning.h"
#include "relay/lingering_close.h"

static void on_ready(struct stream *stream)
{
    struct client *client = CONTAINER_OF(stream, struct client, stream);
    client->relay->handlers.run_client(client);
}

static void on_task(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, task);
    if (!client->closed) {
        client->relay->handlers.run_client(client);
        return;
    }
    client_end_pending(client);
    free(client);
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

/* Its message is routed again. */
static void avoid_standby(struct client *client)
{
    readers_avoid(client->pool);
    queue_withdraw(client->pool, &client->waiter);
    client->pending->route.reason = client->pending->route.is_indifferent ? HERD_PRIMARY_NO_STANDBY : 0;
    client->pending->route.is_indifferent = false;
    client_wake(client);
}

static void on_troubled(struct waiter *waiter)
{
    struct client *client = client_of(waiter);
    if (client->pool->rules.is_for_reads)
        avoid_standby(client);
    else
        client_wake(client);
}

static void on_refused(struct waiter *waiter, struct bytes error)
{
    struct client *client = client_of(waiter);
    if (client->pool->rules.is_for_reads) {
        avoid_standby(client);
        return;
    }
    struct buffer *refusal = client_refusal(client);
    report_rewrite(refusal, error, (struct report_changes){.severity = client->started ? "ERROR" : "FATAL"});
}

static void on_pin_granted(struct waiter *waiter)
{
    client_of(waiter)->may_pin = true;
    client_of(waiter)->pending->permitted_ns = client_now(client_of(waiter));
    client_wake(client_of(waiter));
}

static void on_news(struct waiter *waiter)
{
    client_wake(client_of(waiter));
}

static const struct waiter_handlers WAITER_HANDLERS = {on_served, on_refused, on_troubled, on_pin_granted,
                                                       on_news,   on_news,    on_news};

struct client *client_of_waiter(struct waiter *waiter)
{
    return waiter->handlers == &WAITER_HANDLERS ? client_of(waiter) : NULL;
}

struct client *client_create(struct relay *relay, struct stream *stream,
                             const struct client_identity *identity, const char *application_name)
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
    size_t key_size = size_min(identity->key_size, CLIENT_KEY_SIZE);
    struct client *client = memory_zeroed(sizeof *client + key_size);
    stream_move(&client->stream, stream, on_ready);
    client_begin_pending(client);
    client->relay = relay;
    client->entry = entry;
    client->task.run = on_task;
    client->waiter.handlers = &WAITER_HANDLERS;
    client->reminder.expired = relay->handlers.remind_client;
    client->key_size = (uint8_t)key_size;
    memcpy(client->key, identity->key, key_size);
    entry->id = identity->id;
    entry->pid = client->session.startup_pid = identity->pid;
    entry->peer = identity->peer;
    entry->connected_ns = identity->connected_ns;
    entry->since_ns = client_now(client);
    entry->tls = !stream_is_plain(&client->stream);
    entry->state = HERD_CLIENT_GREETING;
    name_copy(entry->application_name, sizeof entry->application_name, application_name);
    client_join_pool(client, pool);
    board_set_client_user(relay->process->board, entry, identity->names.user);
    list_append(&relay->clients, &client->link);
    table_insert(&relay->by_pid, &client->by_pid, identity->pid);
    return client;
}

void client_forget(struct client *client)
{
    struct relay *relay = client->relay;
    activity_forget(client);
    if (client->assignment != NULL)
        cleaning_start(client->assignment);
    if (client->listener != NULL)
        listener_free(client->listener);
    client->listener = NULL;
    client_session_release(&client->session);
    client_clear_pending(client);
    client_count_pins(client);
    timer_stop(&relay->process->loop, &client->reminder);
    if (client->entry->state == HERD_CLIENT_WAITING)
        relay->process->slot->waiting--;
    client_leave_pool(client);
    board_free_client(relay->process->board, client->entry);
    table_remove(&relay->by_pid, &client->by_pid);
    list_remove(&client->link);
    client->closed = true;
    client_wake(client);
    lingering_close(relay, &client->stream);
}

void client_close(struct client *client)
{
    if (client->started)
        client_call_hook(client, HOOK_DISCONNECT, (struct bytes){0});
    activity_log_logout(client);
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
    if (client->assignment == NULL || client->assignment->streaming.left == 0 ||
        client->assignment->streaming.is_dropped)
        report_write(&client->stream.out, "FATAL", sqlstate, hint, "%s", text);
    client->pool->entry->counters.errors++;
    client_close(client);
}

void client_reroute(struct client *client)
{
    struct pool *old = client->pool;
    struct herd_login_names names = client_names(client);
    const char *role = snapshot_server_user(client->relay->process->settings, names.database, names.user);
    bool stays = client->listener != NULL && old->rules.routed && !old->rules.is_for_reads &&
                 strcmp(old->key.user, role) == 0;
    struct pool *pool = stays ? old : pools_choose(&client->relay->pools, &names);
    client->misrouted = false;
    if (client->listener != NULL && !stays)
        listener_give_trouble(client->listener, LISTENER_LOST);
    if (pool == NULL) {
        client_fail(client, "53300", "Raise pool.max_pools.", "pgherd has too many pools");
    } else if (pool != old) {
        queue_withdraw(old, &client->waiter);
        client_count_pins(client);
        client_change_pool(client, pool);
    }
}
