#include "relay/extended.h"

#include "protocol/report.h"
#include "relay/admission.h"
#include "relay/forward.h"
#include "relay/lifecycle.h"
#include "relay/reuse.h"
#include "session/edits.h"
#include "session/naming.h"
#include "session/passthrough.h"
#include "session/prepare.h"
#include "session/resets.h"
#include "sql/lookup.h"

static const struct bytes NONE = {0};

static bool malformed(struct client *client)
{
    report_write(client_refusal(client), "ERROR", "08P01", NULL, "invalid message format");
    return false;
}

static struct session *session_of_client(struct client *client)
{
    return &client->assignment->session;
}

/* Returns false if the message has to wait. */
static bool look_up(struct client *client, const char *name, struct prepared **found)
{
    const struct statements *statements = &client->session.statements;
    if (client->assignment != NULL && client->session.tracked)
        return prepare_look_up(session_of_client(client), name, found);
    *found = name[0] == '\0' ? statements->unnamed
                             : statements_find(statements, name, client_session_dialect(&client->session));
    return true;
}

static struct request request_for(struct client *client, const struct frame *frame,
                                  const struct statement *statement)
{
    return statement != NULL ? admission_request(client, frame, statement->effects, statement->sql)
                             : admission_request(client, frame, (struct effects){0}, NONE);
}

/* A policy has had the message wait, or has refused it. */
static bool held_back(struct client *client)
{
    assignment_take_news(client->assignment);
    return false;
}

static bool send_parse(struct client *client, const struct frame *frame, const char *name,
                       const struct request *request)
{
    struct session *session = session_of_client(client);
    struct statement *statement = client->pending->statement;
    struct prepared *taken = NULL;
    session_note_parse(session, statement);
    if (name[0] == '\0')
        return !reuse_send(client->assignment, request) &&
               forward_expecting(client, frame, prepare_unnamed(session, statement));
    if (!prepare_look_up(session, name, &taken))
        return false;
    if (taken != NULL)
        naming_send_clash(session, name, statement);
    else if (!prepare_named(session, name, statement))
        return held_back(client);
    else if (client->assignment->rerun.is_recording)
        names_add(&client->assignment->rerun.parsed, name);
    client->pool->entry->counters.client_parses++;
    return forward_finish(client, frame);
}

static struct statement *statement_for(const struct client *client, const char *name, struct bytes sql,
                                       struct bytes types)
{
    const struct prepared *last = client->session.statements.unnamed;
    if (name[0] == '\0' && last != NULL && last->context.reported == client->session.state.reported &&
        bytes_equal(last->statement->sql, sql) && bytes_equal(last->statement->types, types))
        return statement_hold(last->statement);
    /* An unnamed text without parameters has its values in it, and will hardly come again. */
    bool is_shared = name[0] != '\0' || (client->session.tracked && sql.size <= SQL_LOOKUP_MAX_BYTES &&
                                         memchr(sql.data, '$', sql.size) != NULL);
    unsigned dialect = client_session_dialect(&client->session);
    return is_shared ? statement_share(sql, types, dialect) : statement_create(sql, types, dialect);
}

bool extended_take_parse(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    const char *name = read_text(&reader);
    if (frame->body.size == frame->body_size && client->pending->statement == NULL) {
        struct bytes sql = bytes_of_text(read_text(&reader));
        struct bytes types = read_rest(&reader);
        if (reader.failed)
            return malformed(client);
        client->pending->statement = statement_for(client, name, sql, types);
    }
    struct statement *statement = client->pending->statement;
    struct request request = request_for(client, frame, statement);
    /* A client that must wait for a pin permit should do so without a server. */
    bool has_no_server = client->assignment == NULL || client->assignment->server->rest != REST_NONE;
    if (has_no_server && client->pool->rules.settings.session_state != HERD_STATE_REJECT &&
        !admit_pins(client, request.effects))
        return false;
    if (!admit_message(client, &request))
        return false;
    if (!client->session.tracked) {
        passthrough_parse(session_of_client(client), name, statement, &request, client->relay->hook != NULL);
        return forward_expecting(client, frame, (struct entry){0});
    }
    if (statement == NULL) { /* it has only now become tracked, and the rest of the message is needed */
        client_wake(client);
        return false;
    }
    return send_parse(client, frame, name, &request);
}

static bool prepare_use(struct client *client, char type, const char *name, struct prepared *prepared,
                        struct use *use)
{
    struct session *session = session_of_client(client);
    if (client->session.tracked)
        return prepare_for_use(session, type, name, prepared, use) || held_back(client);
    passthrough_use(session, name);
    return true;
}

static bool forward_use(struct client *client, const struct frame *frame, const char *name,
                        const struct use *use, struct bytes rest)
{
    if (use->name.text[0] == '\0' && rest.data == NULL)
        return forward_expecting(client, frame, use->entry);
    return forward_renamed(client, frame, use->entry, name, use->name.text[0] != '\0' ? use->name.text : name,
                           rest);
}

static bool send_bind(struct client *client, const struct frame *frame, const char *name,
                      struct prepared *prepared, const struct request *request)
{
    struct session *session = session_of_client(client);
    struct buffer sql = {0};
    struct buffer rest = {0};
    struct use use = {0};
    if (prepared != NULL && request->is_whole && edits_may_apply(session, request->effects, request->reached))
        edits_make(session, request, &sql, &rest);
    if (buffer_size(&sql) > 0)
        prepare_edited(session, prepared, buffer_bytes(&sql), &use);
    bool may_go = buffer_size(&sql) > 0 || prepare_use(client, 'B', name, prepared, &use);
    if (may_go) {
        bool is_reset = prepared != NULL && !(request->effects.bits & SQL_DOES_WORK) &&
                        resets_matter(session, request->effects);
        session_note(session, request, is_reset);
        resets_note_bind(session, is_reset ? prepared->statement : NULL, (const char *)frame->body.data);
        client->pool->entry->counters.binds += name[0] != '\0' && client->session.tracked;
        forward_use(client, frame, name, &use, buffer_bytes(&rest));
    }
    buffer_release(&sql);
    buffer_release(&rest);
    return may_go;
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
    if (!look_up(client, name, &prepared))
        return false;
    struct request request = request_for(client, frame, prepared != NULL ? prepared->statement : NULL);
    request.bind_rest = rest;
    if (prepared == NULL) /* SQL may have made it */
        request.effects.bits = SQL_DOES_WORK | (client->session.pins & HERD_PIN_SQL_PREPARE ? SQL_OPAQUE : 0);
    return admit_statement(client, &request) && send_bind(client, frame, name, prepared, &request);
}

static bool take_describe(struct client *client, const struct frame *frame, const char *name,
                          struct prepared *prepared)
{
    struct session *session = session_of_client(client);
    struct use use = {0};
    /* Whether the transaction has failed must be known. */
    if (prepared != NULL && prepared->has_no_rows && client->session.tracked &&
        (session->pipeline.client_batches > 0 || session->pipeline.status == 'E')) {
        if (!pipeline_await(&session->pipeline))
            return false;
        if (prepare_describe_from_memory(session, prepared, &client->stream.out))
            return forward_finish(client, frame);
    }
    return prepare_use(client, 'D', name, prepared, &use) && forward_use(client, frame, name, &use, NONE);
}

/* The server is sent the client's own name, which it mostly does not know; it confirms the Close even so. */
static bool take_close(struct client *client, const struct frame *frame, const char *name,
                       struct prepared *prepared)
{
    struct session *session = session_of_client(client);
    return forward_expecting(
        client, frame, name[0] == '\0' ? prepare_drop_unnamed(session) : prepare_close(session, prepared));
}

bool extended_take_describe_or_close(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    char kind = (char)read_u8(&reader);
    const char *name = read_text(&reader);
    if (!reader_finished(&reader))
        return malformed(client);
    struct prepared *prepared = NULL;
    if (kind == 'S' && !look_up(client, name, &prepared))
        return false;
    struct request request =
        request_for(client, frame, prepared != NULL && frame->type == 'D' ? prepared->statement : NULL);
    if (!admit_message(client, &request))
        return false;
    if (frame->type == 'C' && name[0] != '\0' &&
        (client->session.pins & (kind == 'S' ? HERD_PIN_SQL_PREPARE : HERD_PIN_HELD_CURSOR)))
        changes_take_statement(&session_of_client(client)->changes, &client->session,
                               (struct effects){.bits = SQL_RELEASES}, NONE);
    if (kind != 'S')
        return forward_expecting(client, frame, (struct entry){0});
    return frame->type == 'D' ? take_describe(client, frame, name, prepared)
                              : take_close(client, frame, name, prepared);
}

bool extended_take_execute(struct client *client, const struct frame *frame)
{
    struct request request = request_for(client, frame, NULL);
    if (!admit_message(client, &request))
        return false;
    struct session *session = session_of_client(client);
    struct reader reader = reader_of(frame->body);
    const char *portal = read_text(&reader);
    forward_count_query(client);
    forward_expecting(client, frame, (struct entry){0});
    /* The message has been consumed, but its bytes stay where they are until the next read. */
    session_follow_execute(session, portal);
    return true;
}
