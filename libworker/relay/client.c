#include "relay/client.h"

#include <stdlib.h>

#include "base/log.h"
#include "pool/pins.h"
#include "pool/queue.h"
#include "protocol/encoding.h"
#include "protocol/writer.h"
#include "relay/application_name.h"
#include "session/reads.h"

static const struct pending NOTHING_PENDING;

struct client *client_find(struct relay *relay, uint64_t client_id)
{
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->entry->id == client_id)
            return client;
    }
    return NULL;
}

struct herd_login_names client_names(const struct client *client)
{
    struct herd_login_names names = {0};
    memcpy(names.database, client->pool->key.database, sizeof names.database);
    memcpy(names.user, client_user(client), sizeof names.user);
    return names;
}

static void join_application(struct client *client)
{
    struct herd_client_entry *entry = client->entry;
    client->waiter.application = application_join(client->pool, entry->application_name, &entry->peer);
    client->waiter.application->entry->waiting += entry->state == HERD_CLIENT_WAITING;
}

static void leave_application(struct client *client)
{
    if (client->waiter.kind == WAIT_TURN || client->waiter.turn_ns != 0)
        queue_withdraw(client->pool, &client->waiter);
    turns_give_up(&client->waiter);
    client->waiter.application->entry->waiting -= client->entry->state == HERD_CLIENT_WAITING;
    application_part(client->waiter.application);
    client->waiter.application = NULL;
}

void client_set_application(struct client *client, const char *name)
{
    struct herd_client_entry *entry = client->entry;
    char bare[HERD_NAME_SIZE];
    application_name_copy_bare(bare, name != NULL ? name : "", &entry->peer);
    if (strcmp(entry->application_name, bare) == 0)
        return;
    memcpy(entry->application_name, bare, sizeof bare);
    leave_application(client);
    join_application(client);
    client->may_be_shut_out = true;
    client_wake(client);
}

void client_leave_pool(struct client *client)
{
    leave_application(client);
    pool_part(client->pool);
}

void client_join_pool(struct client *client, struct pool *pool)
{
    client->pool = pool;
    client->entry->pool = board_pool_index(client->relay->process->board, pool->entry);
    pool_join(pool);
    join_application(client);
}

void client_begin_pending(struct client *client)
{
    if (client->pending == NULL || client->pending == &NOTHING_PENDING)
        client->pending = memory_zeroed(sizeof *client->pending);
}

void client_end_pending(struct client *client)
{
    if (client->pending != &NOTHING_PENDING)
        free(client->pending);
    client->pending = (struct pending *)&NOTHING_PENDING;
}

void client_end_pending_if_idle(struct client *client)
{
    if (client->assignment == NULL && client->started && client->waiter.kind == WAIT_NONE &&
        buffer_size(&client->stream.in) == 0 &&
        bytes_equal(BODY_OF(*client->pending), BODY_OF(NOTHING_PENDING)))
        client_end_pending(client);
}

void client_clear_progress(struct client *client)
{
    buffer_release(&client->pending->progress.pids);
    client->pending->progress = (struct progress){0};
    client->pending->pid_ticket = 0;
    client->pending->route.is_admitted = false;
}

void client_clear_pending(struct client *client)
{
    client_begin_pending(client);
    if (client->waiter.kind != WAIT_NONE)
        queue_withdraw(client->pool, &client->waiter);
    if (client->waiter.turn_ns != 0)
        turns_give_up(&client->waiter);
    buffer_release(&client->pending->refusal);
    buffer_release(&client->pending->progress.pids);
    statement_drop(client->pending->statement);
    *client->pending = (struct pending){0};
    if (client->assignment == NULL && client->may_pin)
        client_count_pins(client);
}

void client_flush(struct client *client)
{
    if (stream_needs_flush(&client->stream))
        io_batch_flush(&client->relay->batch, &client->stream);
    if (client_is_to_move(client))
        stream_hurry(&client->stream); /* it cannot move with output queued */
}

struct buffer *client_refusal(struct client *client)
{
    client_begin_pending(client);
    queue_withdraw(client->pool, &client->waiter);
    turns_give_up(&client->waiter);
    client->pending->is_held = false;
    buffer_release(&client->pending->refusal);
    client_wake(client);
    return &client->pending->refusal;
}

void client_report_parameters(struct client *client, struct parameters *reported)
{
    /* To the client, it is all the primary. */
    bool is_standby = client->started && client->pool->rules.settings.reads != HERD_READS_PRIMARY &&
                      parameters_agree(reported, "in_hot_standby", "on");
    bool hides_server = is_standby || client->pool->rules.is_for_reads || client->knows_standby_values;
    client->knows_standby_values = is_standby || client->pool->rules.is_for_reads;
    PARAMETERS_EACH (each, reported) {
        if (parameters_agree(client->session.state.reported, each.name, each.value) ||
            (hides_server && reads_is_server_parameter(each.name)))
            continue;
        write_parameter_status(&client->stream.out, each.name, each.value);
        if (strcmp(each.name, "application_name") == 0)
            client_set_application(client, each.value);
    }
    parameters_assign(&client->session.state.reported, reported);
}

struct read_needs client_read_needs(struct client *client)
{
    struct route *route = &client->pending->route;
    const struct herd_pool_settings *settings = &client->pool->rules.settings;
    if (route->input_bytes == 0) {
        writes_track(client->relay->writes);
        route->input_bytes = (uint32_t)buffer_size(&client->stream.in);
        route->written_ns = settings->read_consistency == HERD_CONSISTENCY_POOLER
                                ? writes_latest_ns(client->relay->writes, client->pool->writes)
                                : 0;
    }
    return (struct read_needs){.written_ns = route->written_ns,
                               .seen_ns = client->reads.seen_ns,
                               .seen_epoch = client->reads.seen_epoch,
                               .patience_ns = (uint64_t)settings->standby_wait_ns};
}

bool client_may_wait_for_standby(struct client *client)
{
    struct route *route = &client->pending->route;
    if (route->waits_until_ns == 0)
        route->waits_until_ns = client_now(client) + (uint64_t)client->pool->rules.settings.standby_wait_ns;
    return client_now(client) < route->waits_until_ns;
}

void client_deliver(struct client *client, size_t limit)
{
    struct listener *listener = client->listener;
    const char *from = parameters_get(client->session.state.reported, "server_encoding");
    const char *to = parameters_get(client->session.state.reported, "client_encoding");
    bool converts = !encodings_agree(from, to);
    struct buffer text = {0};
    size_t size = 0;
    NOTIFICATIONS_EACH(each, buffer_bytes(&listener->backlog))
    {
        if (size >= limit)
            break;
        if (converts) {
            struct bytes both = {(const uint8_t *)each.channel,
                                 strlen(each.channel) + strlen(each.payload) + 2};
            if (!encoding_convert(from, to, both, &text)) {
                listener_give_trouble(listener, LISTENER_UNTRANSLATABLE);
                break;
            }
            write_header(&client->stream.out, 'A', sizeof each.sender + buffer_size(&text));
            write_u32(&client->stream.out, each.sender);
            write_bytes(&client->stream.out, buffer_bytes(&text));
            buffer_consume(&text, buffer_size(&text));
        }
        size += each.message.size;
        client->relay->process->slot->deliveries++;
    }
    buffer_release(&text);
    if (!converts)
        buffer_append(&client->stream.out, buffer_data(&listener->backlog), size);
    client->pool->entry->counters.bytes_to_clients += size;
    /* It will look for what it has been told of, perhaps through another connection. */
    if (size > 0 && writes_are_tracked(client->relay->writes))
        writes_raise(&client->pool->writes->written_ns, clock_now_ns());
    listener_consume(listener, size);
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
    struct herd_login_names names = client_names(client);
    client_leave_pool(client);
    client_join_pool(client, pool);
    board_set_client_user(client->relay->process->board, client->entry, names.user);
}
