#include "session/requests.h"

#include "session/extended.h"
#include "session/forward.h"
#include "session/inject.h"
#include "session/query.h"
#include "session/restore.h"
#include "session/statements.h"
#include "wire/writer.h"

/* Only the server can put a transaction into its failed state, so it is given something that cannot be
 * parsed. */
static const char UNPARSABLE[] = "pgherd refused a statement";

bool request_pass_on(struct client *client)
{
    struct bytes part = {buffer_data(&client->stream.in),
                         size_min(buffer_size(&client->stream.in), client->passing)};
    if (!client->discarding) {
        struct exchange *exchange = client->exchange;
        if (exchange->server->stream.awaits_room)
            return false;
        if (exchange->long_query != NULL) {
            if (client->passing == 1)
                return query_end_long(client);
            part.size = size_min(part.size, client->passing - 1);
            sql_scan_feed(exchange->long_query, part);
        }
        stream_write(&exchange->server->stream, part);
    }
    client->passing -= (uint32_t)part.size;
    forward_consume(client, part.size);
    return true;
}

static bool take_sync(struct client *client, const struct frame *frame)
{
    struct exchange *exchange = client->exchange;
    client->skipping = false;
    if (exchange == NULL) {
        write_ready_for_query(&client->stream.out, 'I');
        forward_discard(client, frame);
        return true;
    }
    bool fenced = exchange->fence_due;
    exchange->fence_due = false;
    exchange->notes.reset_has_run = false;
    exchange_hold_if_needed(exchange);
    forward_expecting(client, frame, (struct reply){.fenced = fenced});
    if (fenced)
        inject_fence(exchange);
    return true;
}

/* Flush and COPY data ask for no reply, and mean nothing to a server that is not at work for this client. */
static bool take_unanswered(struct client *client, const struct frame *frame)
{
    struct exchange *exchange = client->exchange;
    if (exchange == NULL || replies_are_empty(&exchange->replies)) {
        forward_discard(client, frame);
        return true;
    }
    if (frame->type == 'c' || frame->type == 'f') {
        exchange->fence_due = replies_find(&exchange->replies, 'S') < exchange->replies.count;
        exchange_expect(exchange, (struct reply){.request = 'c'});
    }
    return forward_message(client, frame);
}

bool request_take(struct client *client, const struct frame *frame)
{
    if (frame->type == 'H' || frame->type == 'd' || frame->type == 'c' || frame->type == 'f')
        return take_unanswered(client, frame);
    if (frame->type == 'S')
        return take_sync(client, frame);
    struct exchange *exchange = client->exchange;
    if (exchange != NULL) {
        exchange->fence_due = false;
        if (exchange_awaits_copy_data(exchange)) { /* the server will end the connection for this */
            exchange->server->doomed = true;
            return forward_message(client, frame);
        }
        bool starts_statement = frame->type == 'P' || frame->type == 'B' || frame->type == 'Q';
        if (exchange->notes.reset_has_run && starts_statement && exchange->batch_open &&
            exchange->status != 'E')
            restore_within_batch(exchange);
    }
    switch (frame->type) {
    case 'Q':
        return query_take(client, frame);
    case 'P':
        return extended_take_parse(client, frame);
    case 'B':
        return extended_take_bind(client, frame);
    case 'D':
    case 'C':
        return extended_take_describe_or_close(client, frame);
    case 'F':
        return query_take_call(client, frame);
    default:
        return extended_take_execute(client, frame);
    }
}

bool request_refuse(struct client *client, const struct frame *frame)
{
    struct exchange *exchange = client->exchange;
    struct reader reader = reader_of(frame->body);
    bool is_simple = frame->type == 'Q' || frame->type == 'F';
    bool drops_unnamed = frame->type == 'Q' || (frame->type == 'P' && read_u8(&reader) == 0);
    if (exchange == NULL) {
        write_bytes(&client->stream.out, buffer_bytes(&client->pending.refusal));
        client->pool->entry->counters.errors++;
        client->skipping = !is_simple;
        if (is_simple)
            write_ready_for_query(&client->stream.out, 'I');
        if (drops_unnamed)
            prepared_assign(&client->unnamed, NULL);
    } else {
        if (!exchange_await_quiet(exchange))
            return false;
        if (client->pending.fails_commit)
            inject_query(exchange, "ROLLBACK");
        write_bytes(&exchange->substitute, buffer_bytes(&client->pending.refusal));
        exchange->used = true;
        struct reply reply = {.request = 'Q', .duty = is_simple || drops_unnamed ? DUTY_UNNAMED : DUTY_NONE};
        if (is_simple) {
            exchange_expect(exchange, reply);
            write_header(exchange_out(exchange), 'Q', sizeof UNPARSABLE);
            write_text(exchange_out(exchange), UNPARSABLE);
        } else {
            inject_parse(exchange, drops_unnamed ? "" : INJECTED_NAME, bytes_of_text(UNPARSABLE), no_types(),
                         reply);
        }
    }
    forward_discard(client, frame);
    return true;
}
