#include "session/screening.h"

#include "pool/pins.h"
#include "pool/queue.h"
#include "session/inject.h"
#include "session/phases.h"
#include "session/prepare.h"
#include "session/sequences.h"
#include "session/trace.h"
#include "wire/report.h"

static void start_waiting(struct client *client)
{
    if (!client->pending.waited)
        client->waiter.since_ns = client_now(client);
    client->pending.waited = true;
}

static const char *pinning_cause(const struct client *client, struct effects effects)
{
    static const struct {
        uint32_t effect;
        const char *cause;
    } causes[] = {
        {SQL_LISTENS, "LISTEN"},
        {SQL_MAKES_TEMPORARY, "a temporary object"},
        {SQL_LOCKS, "a session advisory lock"},
        {SQL_HOLDS_CURSOR, "a cursor WITH HOLD"},
        {SQL_PREPARES, "SQL PREPARE"},
        {SQL_TAINTS, "a function whose effect lasts for the session"},
        {SQL_UNREADABLE, "a setting whose name is computed"},
    };
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (effects.bits & causes[i].effect)
            return causes[i].cause;
    }
    if (client->pool->rules.settings.session_state == HERD_STATE_PIN) {
        FINDINGS_EACH (each, effects) {
            if (each.kind == SQL_NAME_SET || each.kind == SQL_NAME_SET_PARAMETER)
                return "a setting";
        }
    }
    return NULL;
}

bool screen_pins(struct client *client, struct effects effects)
{
    if (effects_are_plain(effects) || client_is_in_session_mode(client))
        return true;
    const char *cause = pinning_cause(client, effects);
    if (cause == NULL)
        return true;
    if (client->pool->rules.settings.session_state == HERD_STATE_REJECT) {
        report_write(client_refusal(client), "ERROR", "0A000",
                     "pool.session_state is \"reject\". Use \"carry\", or session mode, for this client.",
                     "pgherd refused a statement that would pin its server connection by %s", cause);
        return false;
    }
    if (!client->may_pin) {
        start_waiting(client);
        client->may_pin = pins_ask(client->pool, &client->waiter);
    }
    return client->may_pin;
}

bool screen_server(struct client *client)
{
    struct exchange *exchange = client->exchange;
    if (exchange == NULL) {
        start_waiting(client);
        /* It has nothing on any server, so it can still follow a change of mode. */
        client->tracked |= client->pool->rules.settings.mode != HERD_MODE_SESSION;
        struct server *server = queue_take(client->pool, &client->waiter, client->settings);
        if (server == NULL)
            return false;
        exchange_begin(client, server);
        return client->exchange->phase == PHASE_RELAYING;
    }
    client->pending.paused = client->pool->rules.paused && !exchange->reserved &&
                             exchange_is_between_transactions(exchange) &&
                             replies_are_empty(&exchange->replies);
    if (client->pending.paused)
        start_waiting(client);
    else
        exchange->reserved = true;
    return !client->pending.paused;
}

static bool names_statements(struct effects effects)
{
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_EXECUTE || each.kind == SQL_NAME_DEALLOCATE ||
            each.kind == SQL_NAME_PREPARE)
            return true;
    }
    return false;
}

bool screen_prelude(struct exchange *exchange, struct effects effects, struct bytes sql, char type)
{
    struct client *client = exchange->client;
    if (effects_are_plain(effects) || !client->tracked || client->pending.prepared_for)
        return true;
    uint32_t uses = sequences_used_by(client, effects);
    client->reads_sequences |= uses != 0;
    bool is_first = exchange_is_between_transactions(exchange);
    /* A client that is about to be pinned can rely on its values from then on. */
    bool settles_in = (effects.bits & SQL_MAY_PIN) && is_first;
    bool guards = (uses != 0 || settles_in) && !exchange->server->session.sequences_private &&
                  (type == 'Q' || type == 'B' || is_first);
    if (!guards && !names_statements(effects))
        return true;
    if (!exchange_await_quiet(exchange))
        return false;

    /* A Query has no Sync to recover at, so its prelude is a batch of its own, whose outcome is awaited. So
     * is a guard that would begin the client's batch: what follows an Execute may not commit by itself. */
    bool own_batch = !exchange->batch_open && (type == 'Q' || (guards && is_first));
    enum audience audience = own_batch ? OWN : HIDDEN;
    if (guards)
        sequences_guard(exchange, audience, sql, uses);
    prepare_under_client_names(exchange, effects, audience);
    client->pending.prepared_for = true;
    if (!own_batch || replies_are_empty(&exchange->replies))
        return true;
    exchange_begin_errand(exchange, PHASE_PRELUDE);
    inject_sync(exchange);
    return false;
}

bool screen_statement(struct client *client, struct effects effects, struct bytes sql, char type)
{
    if (!trace_statement(client, sql) || !screen_pins(client, effects) || !screen_server(client))
        return false;
    if (client->pending.loses_reply) {
        if (!exchange_await_quiet(client->exchange))
            return false;
        client->exchange->muted = true;
    }
    return screen_prelude(client->exchange, effects, sql, type);
}
