#include "session/requests.h"

#include <stdlib.h>

#include "session/inject.h"
#include "session/meaning.h"
#include "session/prepare.h"
#include "session/replay.h"
#include "session/reuse.h"
#include "session/screening.h"
#include "session/splice.h"
#include "session/trace.h"
#include "wire/report.h"
#include "wire/writer.h"

/* Only the server can put a transaction into its failed state, so it is given something that cannot be
 * parsed. */
static const char UNPARSABLE[] = "pgherd refused a statement";

static void consume(struct client *client, size_t size)
{
    buffer_consume(&client->stream.in, size);
    client->pool->entry->counters.bytes_from_clients += size;
    if (client->exchange != NULL)
        client->exchange->unsettled = true;
}

static void finish(struct client *client, const struct frame *frame, bool discarding)
{
    client->passing = frame->body_size - (uint32_t)frame->body.size;
    client->discarding = discarding;
    consume(client, FRAME_HEADER_SIZE + frame->body.size);
    client_clear_pending(client);
}

void request_discard(struct client *client, const struct frame *frame)
{
    finish(client, frame, true);
}

static bool sent(struct client *client, const struct frame *frame)
{
    exchange_mark_used(client->exchange);
    finish(client, frame, false);
    return true;
}

static bool forward(struct client *client, const struct frame *frame)
{
    struct bytes whole = {buffer_data(&client->stream.in), FRAME_HEADER_SIZE + frame->body.size};
    stream_write(&client->exchange->server->stream, whole);
    return sent(client, frame);
}

static bool expect_and_forward(struct client *client, const struct frame *frame, struct reply reply)
{
    reply.request = frame->type;
    exchange_expect(client->exchange, reply);
    return forward(client, frame);
}

static bool malformed(struct client *client)
{
    report_write(client_refusal(client), "ERROR", "08P01", NULL, "invalid message format");
    return false;
}

/* A statement is about to be sent. */
static void note_statement(struct exchange *exchange, struct effects effects, struct bytes bind_rest)
{
    if (exchange->status == 'I' && !exchange->ran_query && exchange->replies.for_client == 0)
        exchange->wrote = false;
    notes_take_effects(exchange, effects, bind_rest);
}

/* What follows a RESET or DEALLOCATE depends on its outcome. */
static void hold_if_needed(struct exchange *exchange)
{
    const struct notes *notes = &exchange->notes;
    exchange->holding |= notes->holds_after_execute || notes->changes_dialect || notes_have_resets(notes);
}

static bool begin_long_query(struct client *client, const struct frame *frame)
{
    /* Whether it reads a sequence is known too late to guard it then. */
    bool reads_sequences = client->reads_sequences;
    bool may_go = screen_statement(client, (struct effects){.bits = SQL_READS_SEQUENCE}, frame->body, 'Q');
    client->reads_sequences = reads_sequences;
    struct exchange *exchange = client->exchange;
    if (!may_go || !exchange_await_quiet(exchange))
        return false;
    exchange->long_query = memory_zeroed(sizeof *exchange->long_query);
    sql_scan_begin(exchange->long_query, client_dialect(client));
    sql_scan_feed(exchange->long_query, frame->body);
    exchange->long_query_scanned = false;
    exchange_count_query(exchange);
    return expect_and_forward(client, frame, (struct reply){.duty = DUTY_UNNAMED});
}

/* The server runs nothing before it has the terminator, so the text can still be screened. To refuse it, the
 * terminator is replaced, which makes the message invalid. */
static bool end_long_query(struct client *client)
{
    struct exchange *exchange = client->exchange;
    struct sql_scanner *scanner = exchange->long_query;
    if (!exchange->long_query_scanned)
        sql_scan_end(scanner);
    exchange->long_query_scanned = true;
    struct effects effects = effects_of(&scanner->findings);
    struct buffer *refusal = &client->pending.refusal;
    if (buffer_size(refusal) == 0 && (client->waiter.kind != WAIT_NONE || !screen_pins(client, effects)))
        return false;
    if (buffer_size(refusal) > 0) {
        write_bytes(&exchange->substitute, buffer_bytes(refusal));
        write_u8(exchange_out(exchange), ' ');
    } else {
        note_statement(exchange, effects, (struct bytes){0});
        hold_if_needed(exchange);
        buffer_append(exchange_out(exchange), buffer_data(&client->stream.in), 1);
    }
    buffer_release(&scanner->findings.names);
    free(scanner);
    exchange->long_query = NULL;
    client->passing = 0;
    consume(client, 1);
    client_clear_pending(client);
    return true;
}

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
                return end_long_query(client);
            part.size = size_min(part.size, client->passing - 1);
            sql_scan_feed(exchange->long_query, part);
        }
        stream_write(&exchange->server->stream, part);
    }
    client->passing -= (uint32_t)part.size;
    consume(client, part.size);
    return true;
}

static bool take_query(struct client *client, const struct frame *frame)
{
    if (frame->body.size < frame->body_size)
        return begin_long_query(client, frame);
    struct reader reader = reader_of(frame->body);
    struct bytes sql = read_bytes(&reader, frame->body.size - 1);
    struct sql_findings findings = {0};
    if (!client->pending.plain)
        findings = effects_scan(sql, client_dialect(client));
    struct effects effects = effects_of(&findings);
    client->pending.plain = effects_are_plain(effects);
    bool may_go = screen_statement(client, effects, sql, 'Q');
    if (may_go) {
        note_statement(client->exchange, effects, (struct bytes){0});
        hold_if_needed(client->exchange);
        exchange_count_query(client->exchange);
        exchange_expect(client->exchange, (struct reply){.request = 'Q', .duty = DUTY_UNNAMED});
        bool may_splice = notes_have_resets(&client->exchange->notes) && read_u8(&reader) == 0;
        if (may_splice && splice_send(client->exchange, sql))
            sent(client, frame);
        else
            forward(client, frame);
    }
    buffer_release(&findings.names);
    return may_go;
}

/* In session mode the server keeps the statement. Its effects are noted now, and only a trace needs its text.
 */
static bool take_untracked_parse(struct client *client, const struct frame *frame, const char *name)
{
    struct exchange *exchange = client->exchange;
    struct statement *statement = client->pending.statement;
    exchange->server->session.unnamed = UNNAMED_UNKNOWN;
    if (statement != NULL && !trace_is_on(client))
        notes_take_effects(exchange, statement->effects, (struct bytes){0});
    if (statement != NULL && trace_is_on(client)) {
        struct prepared *prepared = prepared_create(client, name, statement);
        statements_remove(client, name);
        if (name[0] != '\0')
            statements_add(client, prepared);
        else
            prepared_assign(&client->unnamed, prepared);
        prepared_drop(prepared);
    }
    return expect_and_forward(client, frame, (struct reply){0});
}

static bool take_parse(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    const char *name = read_text(&reader);
    bool whole = frame->body.size == frame->body_size;
    if (whole && client->pending.statement == NULL) {
        struct bytes sql = bytes_of_text(read_text(&reader));
        struct bytes types = read_rest(&reader);
        if (reader.failed)
            return malformed(client);
        bool shared = name[0] != '\0' || client->pool->rules.settings.reuse_unnamed;
        client->pending.statement = shared ? statement_share(sql, types, client_dialect(client))
                                           : statement_create(sql, types, client_dialect(client));
    }
    struct statement *statement = client->pending.statement;
    /* A client that must wait for leave to pin should do so without a server. */
    if (statement != NULL && client->exchange == NULL &&
        client->pool->rules.settings.session_state != HERD_STATE_REJECT &&
        !screen_pins(client, statement->effects))
        return false;
    if (!screen_server(client))
        return false;
    if (!client->tracked)
        return take_untracked_parse(client, frame, name);
    if (statement == NULL) { /* it has only now become tracked, and the rest of the message is needed */
        client_wake(client);
        return false;
    }

    struct exchange *exchange = client->exchange;
    if (!screen_prelude(exchange, statement->effects, statement->sql, 'P'))
        return false;
    /* No ReadyForQuery has told yet how the server reads text now, so the lexer may have missed anything. */
    if (exchange->notes.changes_dialect && exchange->batch_open &&
        ((statement->effects.bits & SQL_NOT_ASCII) ||
         memchr(statement->sql.data, '\\', statement->sql.size) != NULL))
        exchange->notes.effects |= SQL_UNREADABLE | SQL_OPAQUE;
    if (name[0] != '\0')
        return prepare_named(exchange, name) && sent(client, frame);
    if (reuse_send(exchange))
        return false;
    prepared_drop(exchange->batch_unnamed);
    exchange->batch_unnamed = prepared_create(client, "", statement);
    meaning_remember(exchange, exchange->batch_unnamed);
    return expect_and_forward(client, frame,
                              (struct reply){.duty = DUTY_UNNAMED, .prepared = exchange->batch_unnamed});
}

/* Pass on a Bind or Describe with `server_name` in place of `name`, which lies within it. */
static bool forward_renamed(struct client *client, const struct frame *frame, struct reply reply,
                            const char *name, const char *server_name)
{
    struct exchange *exchange = client->exchange;
    struct reader reader = reader_of(frame->body);
    struct bytes before = read_bytes(&reader, (size_t)((const uint8_t *)name - frame->body.data));
    read_text(&reader);
    reply.request = frame->type;
    exchange_expect(exchange, reply);
    write_header(exchange_out(exchange), frame->type, frame->body_size - strlen(name) + strlen(server_name));
    write_bytes(exchange_out(exchange), before);
    write_text(exchange_out(exchange), server_name);
    stream_write(&exchange->server->stream, read_rest(&reader));
    return sent(client, frame);
}

static bool take_bind(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    read_text(&reader);
    const char *name = read_text(&reader);
    struct bytes rest = read_rest(&reader);
    if (reader.failed)
        return malformed(client);
    struct prepared *prepared = NULL;
    if (!prepare_look_up(client, name, &prepared))
        return false;
    struct effects effects = prepared != NULL ? prepared->statement->effects : (struct effects){0};
    if (prepared == NULL && (client->pins & HERD_PIN_SQL_PREPARE))
        effects.bits = SQL_OPAQUE;
    struct reply reply = {0};
    const char *server_name = NULL;
    if (!screen_statement(client, effects, prepared != NULL ? prepared->statement->sql : (struct bytes){0},
                          'B') ||
        !prepare_for_use(client->exchange, name, prepared, &reply, &server_name))
        return false;
    note_statement(client->exchange, effects, rest);
    return server_name != NULL ? forward_renamed(client, frame, reply, name, server_name)
                               : expect_and_forward(client, frame, reply);
}

static bool take_describe_statement(struct client *client, const struct frame *frame, const char *name,
                                    struct prepared *prepared)
{
    struct reply reply = {0};
    const char *server_name = NULL;
    if (prepared != NULL &&
        !screen_prelude(client->exchange, prepared->statement->effects, prepared->statement->sql, 'D'))
        return false;
    if (!prepare_for_use(client->exchange, name, prepared, &reply, &server_name))
        return false;
    if (server_name != NULL)
        return forward_renamed(client, frame, reply, name, server_name);
    if (client->tracked && prepared != NULL && prepared->shape == SHAPE_UNKNOWN)
        reply = (struct reply){.duty = DUTY_UNNAMED_SHAPE, .prepared = prepared};
    return expect_and_forward(client, frame, reply);
}

/* The server is sent the client's own name, which it mostly does not know; it confirms the Close even so. */
static bool take_close_statement(struct client *client, const struct frame *frame, const char *name,
                                 struct prepared *prepared)
{
    struct reply reply = {0};
    if (name[0] == '\0') {
        reply.duty = DUTY_UNNAMED;
        prepared_assign(&client->exchange->batch_unnamed, NULL);
    } else if (prepared != NULL && client->tracked) {
        reply = (struct reply){.duty = DUTY_CLOSE_NAMED, .prepared = prepared};
    }
    reply.request = 'C';
    exchange_expect(client->exchange, reply);
    statements_remove(client, name);
    return forward(client, frame);
}

static bool take_describe_or_close(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    char kind = (char)read_u8(&reader);
    const char *name = read_text(&reader);
    if (!reader_finished(&reader))
        return malformed(client);
    if (frame->type == 'C' && name[0] != '\0' && client->exchange != NULL &&
        (client->pins & (kind == 'S' ? HERD_PIN_SQL_PREPARE : HERD_PIN_HELD_CURSOR)))
        client->exchange->notes.effects |= SQL_RELEASES;
    if (kind != 'S')
        return screen_server(client) && expect_and_forward(client, frame, (struct reply){0});
    struct prepared *prepared = NULL;
    if (!prepare_look_up(client, name, &prepared) || !screen_server(client))
        return false;
    return frame->type == 'D' ? take_describe_statement(client, frame, name, prepared)
                              : take_close_statement(client, frame, name, prepared);
}

/* By the fixed object ids of PostgreSQL's own functions. */
static uint32_t effects_of_call(uint32_t function)
{
    enum {
        NEXTVAL = 1574,
        CURRVAL = 1575,
        SET_CONFIG = 2078,
        LASTVAL = 2559,
        FIRST_ADVISORY = 2880,
        LAST_ADVISORY = 2892
    };
    if (function >= FIRST_ADVISORY && function <= LAST_ADVISORY)
        return SQL_LOCKS | SQL_RELEASES;
    if (function == CURRVAL || function == LASTVAL)
        return SQL_READS_SEQUENCE;
    if (function == NEXTVAL)
        return SQL_ADVANCES_SEQUENCE;
    return function == SET_CONFIG ? SQL_UNREADABLE : 0;
}

static bool take_call(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    struct effects effects = {.bits = effects_of_call(read_u32(&reader))};
    if (!screen_pins(client, effects) || !screen_server(client) ||
        !screen_prelude(client->exchange, effects, (struct bytes){0}, 'Q'))
        return false;
    note_statement(client->exchange, effects, (struct bytes){0});
    exchange_count_query(client->exchange);
    return expect_and_forward(client, frame, (struct reply){0});
}

static bool take_execute(struct client *client, const struct frame *frame)
{
    if (!screen_server(client))
        return false;
    struct exchange *exchange = client->exchange;
    exchange_count_query(exchange);
    exchange->holding |= exchange->notes.holds_after_execute;
    exchange->notes.reset_has_run = notes_have_resets(&exchange->notes);
    return expect_and_forward(client, frame, (struct reply){0});
}

static bool take_sync(struct client *client, const struct frame *frame)
{
    struct exchange *exchange = client->exchange;
    client->skipping = false;
    if (exchange == NULL) {
        write_ready_for_query(&client->stream.out, 'I');
        request_discard(client, frame);
        return true;
    }
    bool fenced = exchange->fence_due;
    exchange->notes.reset_has_run = false;
    hold_if_needed(exchange);
    expect_and_forward(client, frame, (struct reply){.fenced = fenced});
    if (fenced)
        inject_fence(exchange);
    return true;
}

/* Flush and COPY data ask for no reply, and mean nothing to a server that is not at work for this client. */
static bool take_unanswered(struct client *client, const struct frame *frame)
{
    struct exchange *exchange = client->exchange;
    if (exchange == NULL || replies_are_empty(&exchange->replies)) {
        request_discard(client, frame);
        return true;
    }
    if (frame->type == 'c' || frame->type == 'f') {
        exchange->fence_due = replies_find(&exchange->replies, 'S') < exchange->replies.count;
        exchange_expect(exchange, (struct reply){.request = 'c'});
    }
    return forward(client, frame);
}

bool request_take(struct client *client, const struct frame *frame)
{
    if (frame->type == 'H' || frame->type == 'd' || frame->type == 'c' || frame->type == 'f')
        return take_unanswered(client, frame);
    struct exchange *exchange = client->exchange;
    if (frame->type == 'S') {
        take_sync(client, frame);
        if (exchange != NULL)
            exchange->fence_due = false;
        return true;
    }
    if (exchange != NULL) {
        exchange->fence_due = false;
        if (exchange_awaits_copy_data(exchange)) { /* the server will end the connection for this */
            exchange->server->doomed = true;
            return forward(client, frame);
        }
        bool starts_statement = frame->type == 'P' || frame->type == 'B' || frame->type == 'Q';
        if (exchange->notes.reset_has_run && starts_statement && exchange->batch_open &&
            exchange->status != 'E')
            restore_within_batch(exchange);
    }
    switch (frame->type) {
    case 'Q':
        return take_query(client, frame);
    case 'P':
        return take_parse(client, frame);
    case 'B':
        return take_bind(client, frame);
    case 'D':
    case 'C':
        return take_describe_or_close(client, frame);
    case 'F':
        return take_call(client, frame);
    default:
        return take_execute(client, frame);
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
    request_discard(client, frame);
    return true;
}
