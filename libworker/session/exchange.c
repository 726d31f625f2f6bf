#include "session/exchange.h"

#include "session/probe.h"
#include "session/statements.h"
#include "wire/writer.h"

void exchange_expect(struct exchange *exchange, struct reply reply)
{
    if (replies_are_empty(&exchange->replies))
        exchange->busy_since_ns = exchange->sessions->process->loop.now_ns;
    if (reply_changes_statements(&reply))
        exchange->statements_changed_in = exchange->batch;
    replies_push(&exchange->replies, reply);
    exchange->flushed = false;
    if (reply_ends_batch(&reply)) {
        exchange->batch = ++exchange->sessions->serial;
        exchange->batch_open = false;
        exchange->skipping = false;
        prepared_assign(&exchange->batch_unnamed, NULL);
    } else if (reply.request != 'c') {
        exchange->batch_open = true;
    }
}

void exchange_mark_used(struct exchange *exchange)
{
    exchange->used = true;
    if (exchange->transaction_since_ns == 0)
        exchange->transaction_since_ns = exchange->sessions->process->loop.now_ns;
}

void exchange_count_query(struct exchange *exchange)
{
    exchange->client->pool->entry->counters.queries++;
    exchange->sessions->process->slot->queries++;
    exchange->notes.ran = true;
}

bool exchange_await_quiet(struct exchange *exchange)
{
    if (replies_are_empty(&exchange->replies))
        return true;
    if (exchange->batch_open && !exchange->flushed)
        write_header(exchange_out(exchange), 'H', 0);
    exchange->flushed = true;
    return false;
}

bool exchange_keeps_server(const struct exchange *exchange)
{
    const struct client *client = exchange->client;
    if (client->pins != 0 || client_is_in_session_mode(client))
        return true;
    const struct pool_rules *rules = &client->pool->rules;
    return exchange->wrote && rules->settings.hold_after_write &&
           exchange->sessions->departure == DEPARTURE_NONE &&
           pool_rules_hold(rules, exchange->server->lease.opened_ns);
}

bool exchange_has_only_prepared(const struct exchange *exchange)
{
    const struct client *client = exchange->client;
    bool is_at_rest = exchange->phase == PHASE_RELAYING && exchange_is_quiet(exchange) &&
                      !exchange->reserved && !exchange->skipping && buffer_size(&client->stream.in) == 0;
    return exchange->status == 'I' && exchange->batch_open && !exchange->notes.began && is_at_rest &&
           client->tracked && !exchange_keeps_server(exchange);
}

bool exchange_is_expendable(const struct exchange *exchange)
{
    if (!exchange->used)
        return true;
    return replies_are_empty(&exchange->replies) && exchange_is_between_transactions(exchange) &&
           exchange->phase == PHASE_RELAYING && exchange->passing == 0 && !exchange->ready_held &&
           (exchange->client->passing == 0 || exchange->client->discarding) &&
           !exchange_keeps_server(exchange) && !probe_is_due(exchange);
}

void exchange_note_statement(struct exchange *exchange, struct effects effects, struct bytes bind_rest)
{
    if (exchange->status == 'I' && !exchange->ran_query && exchange->replies.for_client == 0)
        exchange->wrote = false;
    exchange->notes.began = true;
    notes_take_effects(exchange, effects, bind_rest);
}

void exchange_hold_if_needed(struct exchange *exchange)
{
    const struct notes *notes = &exchange->notes;
    exchange->holding |= notes->holds_after_execute || notes->changes_dialect || notes_have_resets(notes);
}
