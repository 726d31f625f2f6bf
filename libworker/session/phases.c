#include "session/phases.h"

#include <assert.h>
#include <stdlib.h>

#include "base/log.h"
#include "pool/queue.h"
#include "session/cancel.h"
#include "session/cleaning.h"
#include "session/deadlines.h"
#include "session/downstream.h"
#include "session/greeting.h"
#include "session/inject.h"
#include "session/probe.h"
#include "session/replay.h"
#include "session/responses.h"
#include "session/restore.h"
#include "session/statements.h"
#include "wire/report.h"

static bool end_replay(struct exchange *exchange);
static bool end_prelude(struct exchange *exchange);
static bool end_restore(struct exchange *exchange);

#define TO(phase) (1U << PHASE_##phase)

static const struct {
    unsigned moves;
    /* Called when an errand's replies are all in. Returns false if there is nothing more to do for now. */
    bool (*end)(struct exchange *exchange);
} phases[] = {
    [PHASE_RELAYING] = {TO(REPLAYING) | TO(PRELUDE) | TO(RESTORING) | TO(PROBING) | TO(SYNCING) |
                            TO(CLEANING),
                        NULL},
    [PHASE_REPLAYING] = {TO(RELAYING) | TO(CLEANING), end_replay},
    [PHASE_PRELUDE] = {TO(RELAYING) | TO(CLEANING), end_prelude},
    [PHASE_RESTORING] = {TO(RELAYING) | TO(CLEANING), end_restore},
    [PHASE_PROBING] = {TO(RELAYING) | TO(CLEANING), probe_finish},
    [PHASE_SYNCING] = {TO(RELAYING) | TO(CLEANING), end_prelude},
    [PHASE_CLEANING] = {0, NULL},
};

static void move_to(struct exchange *exchange, enum exchange_phase phase)
{
    assert(phases[exchange->phase].moves & 1U << phase);
    exchange->phase = phase;
}

static void on_server_ready(void *holder)
{
    exchange_run(holder);
}

static void on_task(struct task *task)
{
    exchange_run(CONTAINER_OF(task, struct exchange, task));
}

static struct exchange *take_spare(struct sessions *sessions)
{
    if (list_is_empty(&sessions->spare_exchanges))
        return memory_zeroed(sizeof(struct exchange));
    struct exchange *exchange = CONTAINER_OF(sessions->spare_exchanges.next, struct exchange, spare_link);
    list_remove(&exchange->spare_link);
    return exchange;
}

struct exchange *exchange_attach(struct client *client, struct server *server)
{
    struct sessions *sessions = client->sessions;
    struct exchange *exchange = take_spare(sessions);
    *exchange = (struct exchange){
        .replies = exchange->replies,
        .sessions = sessions,
        .client = client,
        .server = server,
        .task.run = on_task,
        .phase = PHASE_RELAYING,
        .batch = ++sessions->serial,
        .status = 'I',
        .reserved = true,
        .settled_reported = parameters_hold(server->session.reported),
    };
    list_init(&exchange->cancel_requests);
    sessions->exchanges++;
    client->exchange = exchange;
    client->entry->server_pid = server->lease.server_pid;
    server->holder = exchange;
    server->holder_ready = on_server_ready;
    server_show(server, HERD_SERVER_ACTIVE, client->entry->id);
    return exchange;
}

void exchange_begin(struct client *client, struct server *server)
{
    struct exchange *exchange = exchange_attach(client, server);
    if (client->greeted)
        histogram_add(&client->pool->entry->counters.wait_time, client_now(client) - client->waiter.since_ns);
    replay_start(exchange);
}

static void clear_errand(struct exchange *exchange)
{
    buffer_release(&exchange->errand.error);
    parameters_drop(exchange->errand.settings);
    exchange->errand = (struct errand){0};
}

void exchange_begin_errand(struct exchange *exchange, enum exchange_phase phase)
{
    clear_errand(exchange);
    move_to(exchange, phase);
}

void exchange_drop_errand(struct exchange *exchange)
{
    move_to(exchange, PHASE_RELAYING);
}

void exchange_end_open_batch(struct exchange *exchange)
{
    exchange_begin_errand(exchange, PHASE_SYNCING);
    inject_sync(exchange);
    exchange_wake(exchange);
}

static void part_from_client(struct exchange *exchange)
{
    exchange->client->exchange = NULL;
    exchange->client->entry->server_pid = 0;
    exchange->client = NULL;
}

void exchange_abandon(struct exchange *exchange)
{
    cleaning_start(exchange);
    part_from_client(exchange);
    exchange_wake(exchange);
}

struct server *exchange_detach(struct exchange *exchange)
{
    struct sessions *sessions = exchange->sessions;
    if (exchange->client != NULL)
        part_from_client(exchange);
    cancel_abandon(exchange);
    replies_clear(&exchange->replies);
    notes_clear(&exchange->notes);
    clear_errand(exchange);
    prepared_drop(exchange->batch_unnamed);
    parameters_drop(exchange->settled_reported);
    buffer_release(&exchange->substitute);
    if (exchange->long_query != NULL)
        buffer_release(&exchange->long_query->findings.names);
    free(exchange->long_query);
    timer_stop(&sessions->process->loop, &exchange->cleaning_timer);
    task_cancel(&exchange->task);
    list_prepend(&sessions->spare_exchanges, &exchange->spare_link);
    sessions->exchanges--;
    return exchange->server;
}

static void release(struct exchange *exchange)
{
    exchange->server->doomed |= exchange->stray_syncs > 0;
    queue_release(exchange_detach(exchange));
}

static void close_server(struct exchange *exchange)
{
    bool may_be_running = !replies_are_empty(&exchange->replies) || exchange->dirty;
    server_close(exchange_detach(exchange), may_be_running ? HERD_LEASE_BUSY : 0);
}

/* The client goes back to the queue, and never learns of this server. */
static void start_over(struct exchange *exchange)
{
    struct client *client = exchange->client;
    client->pending.prepared_for = false;
    close_server(exchange);
    client_wake(client);
}

static void lose_server(struct exchange *exchange)
{
    struct client *client = exchange->client;
    if (client != NULL && !exchange->told_of_loss && exchange_is_expendable(exchange)) {
        start_over(exchange);
        return;
    }
    if (client != NULL) {
        LOG_WARNING("a client of database \"%s\" lost its server connection (process %u)",
                    client->pool->key.database, exchange->server->lease.server_pid);
        if (exchange->told_of_loss || exchange->muted)
            client_close(client);
        else
            client_fail(client, "08006", "If a transaction was committing, its outcome is unknown.",
                        "pgherd lost the connection to the database server");
    }
    close_server(exchange);
}

static void fail_with_errand_error(struct exchange *exchange, const char *hint)
{
    report_rewrite(&exchange->client->stream.out, buffer_bytes(&exchange->errand.error),
                   (struct report_changes){.severity = "FATAL", .hint = hint});
    client_close(exchange->client);
}

static bool end_replay(struct exchange *exchange)
{
    struct client *client = exchange->client;
    if (!errand_has_failed(&exchange->errand)) {
        replay_finish(exchange);
        if (!client->greeted)
            greeting_learn(exchange);
        return true;
    }
    if (replay_may_try_another_server(exchange))
        start_over(exchange);
    else if (client->greeted)
        fail_with_errand_error(exchange, "pgherd could not give this session's settings to another server "
                                         "connection, so the statement did not run.");
    else
        fail_with_errand_error(exchange, NULL);
    return false;
}

static bool end_prelude(struct exchange *exchange)
{
    if (errand_has_failed(&exchange->errand))
        report_rewrite(client_refusal(exchange->client), buffer_bytes(&exchange->errand.error),
                       (struct report_changes){0});
    return true;
}

static bool end_restore(struct exchange *exchange)
{
    if (!errand_has_failed(&exchange->errand))
        return true;
    fail_with_errand_error(exchange, "pgherd could not put back a start-up setting after RESET.");
    return false;
}

static bool end_errand(struct exchange *exchange)
{
    enum exchange_phase errand = exchange->phase;
    move_to(exchange, PHASE_RELAYING);
    return phases[errand].end(exchange);
}

/* Called with every reply in. */
static void settle(struct exchange *exchange)
{
    if (exchange->phase != PHASE_RELAYING && !end_errand(exchange))
        return;
    struct client *client = exchange->client;
    exchange->unsettled = false;
    if (client->passing > 0 && !client->discarding)
        return;
    if (exchange->stray_syncs > 0 && !exchange->skipping) {
        replies_push(&exchange->replies, (struct reply){.request = 'C', .audience = OWN, .fenced = true});
        inject_fence(exchange);
        return;
    }
    if (restore_is_due(exchange) && restore_start(exchange))
        return;
    if (exchange->ready_held)
        response_send_held_ready(exchange);
    exchange->holding = false;
    if (!exchange->batch_open)
        notes_take_report(&exchange->notes);
    if (exchange->reserved || !exchange_is_between_transactions(exchange))
        return;
    if (probe_is_due(exchange) && probe_start(exchange))
        return;
    notes_clear(&exchange->notes);
    /* Leave to pin that has just been granted is for the message that waited for it. */
    if (client->may_pin && client->pins == 0 && !client->pending.waited)
        client_set_pins(client, 0);
    if (!exchange->used || !exchange_keeps_server(exchange))
        release(exchange);
}

static bool client_has_business(const struct client *client)
{
    return buffer_size(&client->stream.in) > 0 || client->stream.readable || client->misrouted ||
           client->sessions->departure != DEPARTURE_NONE || client_is_to_move(client);
}

void exchange_run(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server *server = exchange->server;
    stream_hurry(&server->stream); /* the server may be released below */
    downstream_run(exchange);
    if (exchange->client != NULL)
        client_flush(client);

    bool quiet = exchange_is_quiet(exchange);
    if (exchange->lost) {
        lose_server(exchange);
    } else if (exchange->client != NULL) {
        if (quiet)
            settle(exchange);
        if (client->exchange != NULL && buffer_size(&server->stream.out) > 0)
            stream_flush(&server->stream);
    } else {
        enum cleaning_outcome outcome = cleaning_advance(exchange, quiet);
        if (outcome == CLEANING_DONE)
            release(exchange);
        else if (outcome == CLEANING_FAILED)
            close_server(exchange);
    }

    if (client == NULL || client->closed)
        return;
    if (client_has_business(client) || client->stream.broken || stream_needs_flush(&client->stream))
        client_wake(client);
    deadlines_review(client);
}
