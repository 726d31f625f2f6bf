#include "session/extended.h"

#include "session/forward.h"
#include "session/meaning.h"
#include "session/prepare.h"
#include "session/reuse.h"
#include "session/screening.h"
#include "session/trace.h"
#include "wire/report.h"

static bool malformed(struct client *client)
{
    report_write(client_refusal(client), "ERROR", "08P01", NULL, "invalid message format");
    return false;
}

static bool may_reset(struct effects effects)
{
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_RESET)
            return true;
    }
    return (effects.bits & (SQL_RESETS_ALL | SQL_DISCARDS_ALL)) != 0;
}

/* In session mode the server keeps the statement, and its effects are noted now. It is kept here too for a
 * trace, or if start-up settings must be put back each time that it runs. */
static bool take_untracked_parse(struct client *client, const struct frame *frame, const char *name)
{
    struct exchange *exchange = client->exchange;
    struct statement *statement = client->pending.statement;
    exchange->server->session.unnamed = UNNAMED_UNKNOWN;
    if (name[0] != '\0')
        statements_remove(client, name);
    else
        prepared_assign(&client->unnamed, NULL);
    if (statement == NULL)
        return forward_expecting(client, frame, (struct reply){0});
    if (trace_is_on(client) || (may_reset(statement->effects) && statements_have_room(client, statement))) {
        struct prepared *prepared = prepared_create(client, name, statement);
        if (name[0] != '\0')
            statements_add(client, prepared);
        else
            prepared_assign(&client->unnamed, prepared);
        prepared_drop(prepared);
    } else {
        notes_take_effects(exchange, statement->effects, (struct bytes){0});
    }
    return forward_expecting(client, frame, (struct reply){0});
}

bool extended_take_parse(struct client *client, const struct frame *frame)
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
        return prepare_named(exchange, name) && forward_finish(client, frame);
    if (reuse_send(exchange))
        return false;
    prepared_drop(exchange->batch_unnamed);
    exchange->batch_unnamed = prepared_create(client, "", statement);
    meaning_remember(exchange, exchange->batch_unnamed);
    return forward_expecting(client, frame,
                             (struct reply){.duty = DUTY_UNNAMED, .prepared = exchange->batch_unnamed});
}

bool extended_take_bind(struct client *client, const struct frame *frame)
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
    exchange_note_statement(client->exchange, effects, rest);
    return server_name != NULL ? forward_renamed(client, frame, reply, name, server_name)
                               : forward_expecting(client, frame, reply);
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
    return forward_expecting(client, frame, reply);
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
    return forward_message(client, frame);
}

bool extended_take_describe_or_close(struct client *client, const struct frame *frame)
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
        return screen_server(client) && forward_expecting(client, frame, (struct reply){0});
    struct prepared *prepared = NULL;
    if (!prepare_look_up(client, name, &prepared) || !screen_server(client))
        return false;
    return frame->type == 'D' ? take_describe_statement(client, frame, name, prepared)
                              : take_close_statement(client, frame, name, prepared);
}

bool extended_take_execute(struct client *client, const struct frame *frame)
{
    if (!screen_server(client))
        return false;
    struct exchange *exchange = client->exchange;
    exchange_count_query(exchange);
    exchange->holding |= exchange->notes.holds_after_execute;
    exchange->notes.reset_has_run = notes_have_resets(&exchange->notes);
    return forward_expecting(client, frame, (struct reply){0});
}
