#include "session/cleaning.h"

#include "base/clock.h"
#include "session/cancel.h"
#include "session/inject.h"
#include "session/phases.h"
#include "session/probe.h"

enum {
    MAX_ROUNDS = 40,
    PIPELINE_ROUNDS = 8, /* for all but the last of several batches */
    READS_PER_CANCEL = 4
};

/* A cancel that arrives before its statement has begun does nothing, so it is repeated. */
static const uint64_t ROUND_NS = 250 * MILLISECOND;

static bool has_several_batches(const struct exchange *exchange)
{
    unsigned batches = exchange->batch_open ? 1 : 0;
    for (uint32_t i = 0; i < exchange->replies.count; i++) {
        const struct reply *reply = replies_at(&exchange->replies, i);
        batches += reply->audience == TO_CLIENT && reply_ends_batch(reply);
    }
    return batches > 1;
}

/* A cancel ends one batch and lets the next commit. Without the pooler, no client that merely vanished would
 * lose a transaction from the middle of its pipeline, so only the last is cancelled. */
static bool runs_last_batch(const struct exchange *exchange)
{
    return replies_serve_client(&exchange->replies) && !has_several_batches(exchange);
}

static void cancel_what_runs(struct exchange *exchange)
{
    if (runs_last_batch(exchange))
        cancel_on_server(exchange);
}

bool cleaning_admits_read(struct exchange *exchange)
{
    if (!runs_last_batch(exchange))
        return true;
    if (exchange->cancel == NULL && ++exchange->cleaning_reads % READS_PER_CANCEL == 0)
        cancel_on_server(exchange);
    return exchange->cancel == NULL;
}

static void on_round(struct timer *timer)
{
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, cleaning_timer);
    struct loop *loop = &exchange->sessions->process->loop;
    if (++exchange->cleaning_rounds > (has_several_batches(exchange) ? PIPELINE_ROUNDS : MAX_ROUNDS)) {
        exchange->cleaning_given_up = true;
        exchange_wake(exchange);
        return;
    }
    cancel_what_runs(exchange);
    timer_start(loop, timer, loop->now_ns + ROUND_NS);
}

void cleaning_start(struct exchange *exchange)
{
    const struct client *client = exchange->client;
    bool half_sent = client->passing > 0 && !client->discarding;
    exchange->dirty = half_sent || exchange->phase != PHASE_RELAYING ||
                      (exchange->used && (client->pins != 0 || !client->tracked || probe_is_due(exchange)));
    exchange_begin_errand(exchange, PHASE_CLEANING);
    exchange->discarding = true;
    server_show(exchange->server, HERD_SERVER_CLEANING, 0);
    bool was_ended = !client->stream.hung_up && !client->stream.ended && !client->stream.broken;
    exchange->cleaning_given_up = exchange->lost || half_sent || (was_ended && has_several_batches(exchange));
    if (exchange->cleaning_given_up)
        return;
    if (!exchange_await_quiet(exchange))
        cancel_what_runs(exchange);
    exchange->cleaning_timer.expired = on_round;
    timer_start(&exchange->sessions->process->loop, &exchange->cleaning_timer, client_now(client) + ROUND_NS);
}

static void reset_session(struct exchange *exchange)
{
    struct server_session *session = &exchange->server->session;
    inject_query(exchange, "DISCARD ALL");
    inject_query(exchange, "RESET ROLE"); /* DISCARD ALL may leave no role where the user has a default one */
    statement_cache_clear(&session->statements);
    parameters_assign(&session->settings, NULL);
    session->last_client = 0;
    exchange->dirty = false;
}

/* Returns false if there is nothing left to do. */
static bool send_next_step(struct exchange *exchange)
{
    if (exchange->skipping) {
        inject_sync(exchange);
        return true;
    }
    /* A Sync would commit the statements of an open batch, which a lost connection rolls back. */
    if (!exchange_is_between_transactions(exchange))
        inject_query(exchange, "ROLLBACK");
    /* The last statement may have completed after all, with effects that were noted only then. */
    if (exchange->dirty || !notes_are_blank(&exchange->notes) ||
        (exchange->settled_reported != NULL && replies_are_empty(&exchange->replies) &&
         exchange->settled_reported != exchange->server->session.reported)) {
        reset_session(exchange);
        notes_clear(&exchange->notes);
        parameters_assign(&exchange->settled_reported, NULL);
    }
    return !replies_are_empty(&exchange->replies);
}

enum cleaning_outcome cleaning_advance(struct exchange *exchange, bool quiet)
{
    if (exchange->cleaning_given_up || exchange->copying_in || exchange->stray_syncs > 0)
        return CLEANING_FAILED;
    if (quiet && (errand_has_failed(&exchange->errand) || exchange->server->doomed))
        return CLEANING_FAILED;
    if (quiet && !send_next_step(exchange))
        return CLEANING_DONE;
    stream_flush(&exchange->server->stream);
    return CLEANING_CONTINUES;
}
