#include "session/reuse.h"

#include <ctype.h>
#include <strings.h>

#include "base/clock.h"
#include "session/inject.h"
#include "session/prepare.h"
#include "session/trace.h"
#include "wire/frame.h"
#include "wire/report.h"
#include "wire/writer.h"

/* A cached statement keeps the parameter types that it was first given, even when a column's type changes. */
static const uint64_t FRESH_NS = SECOND;

/* Parse, Bind, perhaps a Describe of the portal, Execute, Sync. */
struct batch {
    struct bytes portal;    /* with its terminator */
    struct bytes bind_rest; /* from the parameter formats on */
    struct bytes after_bind;
    bool describes;
    size_t size;
};

static bool next_is(struct reader *input, char type, struct reader *body)
{
    struct frame frame;
    if (frame_peek((struct bytes){input->next, input->left}, &frame) != FRAME_WHOLE || frame.type != type)
        return false;
    read_bytes(input, frame_size(&frame));
    *body = reader_of(frame.body);
    return true;
}

static bool find_batch(struct bytes bytes, struct batch *batch)
{
    struct reader input = reader_of(bytes);
    struct reader body;
    if (!next_is(&input, 'P', &body) || !next_is(&input, 'B', &body))
        return false;
    batch->portal = bytes_of_text(read_text(&body));
    batch->portal.size++;
    if (read_text(&body)[0] != '\0' || body.failed)
        return false;
    batch->bind_rest = read_rest(&body);

    struct reader tail = input;
    batch->describes = next_is(&input, 'D', &body);
    if (batch->describes && read_u8(&body) != 'P')
        return false;
    if (!next_is(&input, 'E', &body) || !next_is(&input, 'S', &body) || body.left > 0)
        return false;
    batch->after_bind = read_bytes(&tail, tail.left - input.left);
    batch->size = bytes.size - input.left;
    return true;
}

static bool has_word(struct bytes sql, const char *word)
{
    const char *text = (const char *)sql.data;
    size_t size = strlen(word);
    for (size_t at = 1; at + size < sql.size; at++) {
        int next = sql.data[at + size];
        if (!isalpha(sql.data[at - 1]) && !isalpha(next) && next != '(' &&
            strncasecmp(text + at, word, size) == 0)
            return true;
    }
    return false;
}

/* The server turns a literal such as 'now' into a constant as it parses. */
static bool may_name_the_present(struct bytes sql)
{
    return has_word(sql, "now") || has_word(sql, "today") || has_word(sql, "tomorrow") ||
           has_word(sql, "yesterday");
}

static bool qualifies(const struct exchange *exchange)
{
    const struct client *client = exchange->client;
    /* A cached statement does not notice a temporary table that has come to hide the one that it names. */
    if (client->may_pin)
        return false;
    struct effects effects = client->pending.statement->effects;
    return client->pending.statement->shared && !client->pending.reuse_failed && effects_are_plain(effects) &&
           !(effects.bits & SQL_NOT_PLANNABLE) && replies_are_empty(&exchange->replies) &&
           exchange_is_between_transactions(exchange) && !trace_is_on(client);
}

bool reuse_send(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct batch batch;
    if (!qualifies(exchange) || !find_batch(buffer_bytes(&client->stream.in), &batch))
        return false;
    const struct statement *statement = client->pending.statement;
    struct statement_key key = prepare_key_now(exchange, statement);
    key.words[0] = ~key.words[0]; /* apart from named statements, whose shapes are watched */
    struct cached_statement *cached = prepare_find_room(exchange, key);
    if (cached->fresh_until_ns <= client_now(client)) {
        if (may_name_the_present(statement->sql))
            return false;
        cached->fresh_until_ns = client_now(client) + FRESH_NS;
        inject_close(exchange, cached->name.text, (struct reply){.audience = HIDDEN});
        inject_parse(exchange, cached->name.text, statement->sql, statement->types,
                     (struct reply){.audience = HIDDEN});
    }

    struct buffer *out = exchange_out(exchange);
    write_header(out, 'B', batch.portal.size + sizeof cached->name.text + batch.bind_rest.size);
    write_bytes(out, batch.portal);
    write_text(out, cached->name.text);
    write_bytes(out, batch.bind_rest);
    write_bytes(out, batch.after_bind);
    exchange_expect(exchange, (struct reply){.request = 'B'});
    if (batch.describes)
        exchange_expect(exchange, (struct reply){.request = 'D'});
    exchange_expect(exchange, (struct reply){.request = 'E'});
    exchange_expect(exchange, (struct reply){.request = 'S'});
    exchange_mark_used(exchange);
    exchange->reused_size = batch.size;
    exchange->reused_key = key;
    return true;
}

void reuse_confirm(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    struct client *client = exchange->client;
    size_t size = exchange->reused_size;
    if (size == 0)
        return;
    exchange->reused_size = 0;
    if (client == NULL)
        return;
    write_header(pass_client_out(pass), '1', 0);
    prepared_drop(client->unnamed);
    client->unnamed = prepared_create(client, "", client->pending.statement);
    buffer_consume(&client->stream.in, size);
    buffer_trim(&client->stream.in);
    client->pool->entry->counters.bytes_from_clients += size;
    client_clear_pending(client);
    exchange_count_query(exchange);
    exchange->wrote = false;
}

bool reuse_take_error(struct exchange *exchange, struct bytes error)
{
    struct cached_statement *cached =
        statement_cache_find(&exchange->server->session.statements, exchange->reused_key);
    if (cached != NULL)
        cached->fresh_until_ns = 0;
    /* Cancels, time limits, deadlocks and shortages would have struck the client's own statement too. */
    const char *sqlstate = report_field(error, 'C');
    if (exchange->client == NULL || sqlstate[0] == '5' || strncmp(sqlstate, "40", 2) == 0)
        return false;
    replies_disown(&exchange->replies);
    exchange->reused_size = 0;
    exchange->client->pending.reuse_failed = true;
    return true;
}
