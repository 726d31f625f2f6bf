#include "session/query.h"

#include <stdlib.h>

#include "session/forward.h"
#include "session/screening.h"
#include "session/splice.h"
#include "session/statements.h"
#include "wire/writer.h"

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
    return forward_expecting(client, frame, (struct reply){.duty = DUTY_UNNAMED});
}

/* The server runs nothing before it has the terminator, so the text can still be screened. To refuse it, the
 * terminator is replaced, which makes the message invalid. */
bool query_end_long(struct client *client)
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
        exchange_note_statement(exchange, effects, (struct bytes){0});
        exchange_hold_if_needed(exchange);
        buffer_append(exchange_out(exchange), buffer_data(&client->stream.in), 1);
    }
    buffer_release(&scanner->findings.names);
    free(scanner);
    exchange->long_query = NULL;
    client->passing = 0;
    forward_consume(client, 1);
    client_clear_pending(client);
    return true;
}

bool query_take(struct client *client, const struct frame *frame)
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
        exchange_note_statement(client->exchange, effects, (struct bytes){0});
        exchange_hold_if_needed(client->exchange);
        exchange_count_query(client->exchange);
        exchange_expect(client->exchange, (struct reply){.request = 'Q', .duty = DUTY_UNNAMED});
        bool may_splice = notes_have_resets(&client->exchange->notes) && read_u8(&reader) == 0;
        if (may_splice && splice_send(client->exchange, sql))
            forward_finish(client, frame);
        else
            forward_message(client, frame);
    }
    buffer_release(&findings.names);
    return may_go;
}

/* By the fixed object ids of PostgreSQL's own functions. */
static uint32_t effects_of_call(uint32_t function)
{
    enum {
        NEXTVAL = 1574,
        CURRVAL = 1575,
        SETVAL = 1576,
        SETVAL_AND_FLAG = 1765,
        SET_CONFIG = 2078,
        LASTVAL = 2559,
        FIRST_ADVISORY = 2880,
        LAST_ADVISORY = 2892
    };
    if (function >= FIRST_ADVISORY && function <= LAST_ADVISORY)
        return SQL_LOCKS | SQL_RELEASES;
    if (function == CURRVAL || function == LASTVAL)
        return SQL_READS_SEQUENCE | (function == CURRVAL ? SQL_UNNAMED_SEQUENCE : 0);
    if (function == SETVAL || function == SETVAL_AND_FLAG)
        return SQL_ADVANCES_SEQUENCE | SQL_LOCKS_SEQUENCE | SQL_UNNAMED_SEQUENCE;
    if (function == NEXTVAL)
        return SQL_ADVANCES_SEQUENCE;
    return function == SET_CONFIG ? SQL_UNREADABLE : 0;
}

bool query_take_call(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    struct effects effects = {.bits = effects_of_call(read_u32(&reader))};
    if (!screen_pins(client, effects) || !screen_server(client) ||
        !screen_prelude(client->exchange, effects, (struct bytes){0}, 'Q'))
        return false;
    exchange_note_statement(client->exchange, effects, (struct bytes){0});
    exchange_count_query(client->exchange);
    return forward_expecting(client, frame, (struct reply){0});
}
