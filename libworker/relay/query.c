#include "relay/query.h"

#include <stdlib.h>

#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/admission.h"
#include "relay/forward.h"
#include "relay/standby.h"
#include "session/edits.h"
#include "session/prepare.h"
#include "sql/builtin.h"

static bool begin_long_query(struct client *client, const struct frame *frame)
{
    struct request request =
        admission_request(client, frame, (struct effects){.bits = SQL_DOES_WORK}, frame->body);
    if (!admit_statement(client, &request) || !pipeline_await(assignment_pipeline(client->assignment)))
        return false;
    struct assignment *assignment = client->assignment;
    assignment->long_query = memory_zeroed(sizeof *assignment->long_query);
    sql_scan_begin(assignment->long_query, LANGUAGE_SQL, session_dialect(&assignment->session));
    sql_scan_feed(assignment->long_query, frame->body);
    assignment->long_query_scanned = false;
    forward_count_query(client);
    return forward_expecting(client, frame, prepare_drop_unnamed(&assignment->session));
}

/* The server runs nothing before it has the terminator, so the text can still be admitted. To refuse it, the
 * terminator is replaced, which makes the message invalid. */
bool query_end_long(struct client *client)
{
    struct assignment *assignment = client->assignment;
    struct session *session = &assignment->session;
    struct sql_scanner *scanner = assignment->long_query;
    if (!assignment->long_query_scanned)
        sql_scan_end(scanner);
    assignment->long_query_scanned = true;
    struct request request = {.type = 'Q', .effects = effects_of(&scanner->findings)};
    request.reached = session_reached_by(session, request.effects);
    struct buffer *refusal = &client->pending->refusal;
    if (client->session.tracked && buffer_size(refusal) == 0 &&
        (request.effects.bits & (SQL_LISTS_STATEMENTS | SQL_HIDDEN_DEALLOCATE)) == SQL_LISTS_STATEMENTS)
        report_write(client_refusal(client), "ERROR", "0A000", "Send that statement apart.",
                     "pgherd cannot show a session its prepared statements in a query of over 256 kB");
    if (buffer_size(refusal) == 0 && assignment_is_on_standby(assignment))
        standby_review_long(assignment, &request);
    if (buffer_size(refusal) == 0 &&
        (client->waiter.kind != WAIT_NONE || !admit_pins(client, request.effects)))
        return false;
    if (buffer_size(refusal) > 0) {
        write_bytes(&assignment->substitute, buffer_bytes(refusal));
        write_u8(assignment_out(assignment), ' ');
    } else {
        session_note(session, &request, false);
        session_hold_if_needed(session);
        buffer_append(assignment_out(assignment), buffer_data(&client->stream.in), 1);
    }
    sql_findings_release(&scanner->findings);
    free(scanner);
    assignment->long_query = NULL;
    client->passing = 0;
    forward_consume(client, 1);
    client_clear_pending(client);
    return true;
}

static bool send_query(struct client *client, const struct frame *frame, const struct request *request)
{
    struct assignment *assignment = client->assignment;
    struct session *session = &assignment->session;
    struct buffer edited = {0};
    struct buffer unused = {0};
    bool is_sound = frame->body.size > 0 && frame->body.data[frame->body.size - 1] == 0;
    if (is_sound && edits_may_apply(session, request->effects, request->reached))
        edits_make(session, request, &edited, &unused);
    /* Its replies are told apart by counting them, so none of the client's may come ahead. */
    if (buffer_size(&edited) > 0 && session->pipeline.for_client > 0 && !pipeline_await(&session->pipeline)) {
        edits_release(session);
        buffer_release(&edited);
        return false;
    }
    session_note(session, request, true);
    session_hold_if_needed(session);
    forward_count_query(client);
    struct entry entry = prepare_drop_unnamed(session);
    if (buffer_size(&edited) == 0)
        return forward_expecting(client, frame, entry);
    internal_simple_query(&session->pipeline, buffer_bytes(&edited), entry);
    buffer_release(&edited);
    return forward_finish(client, frame);
}

bool query_take(struct client *client, const struct frame *frame)
{
    if (frame->body.size < frame->body_size)
        return begin_long_query(client, frame);
    struct reader reader = reader_of(frame->body);
    struct bytes sql = read_bytes(&reader, frame->body.size - 1);
    struct sql_findings findings = effects_scan(sql, LANGUAGE_SQL, client_session_dialect(&client->session));
    struct request request = admission_request(client, frame, effects_of(&findings), sql);
    bool is_sent = admit_statement(client, &request) && send_query(client, frame, &request);
    sql_findings_release(&findings);
    return is_sent;
}

static uint64_t effects_of_call(uint32_t function)
{
    uint64_t effects =
        function >= SQL_FIRST_USER_OID ? SQL_OPAQUE | SQL_EVALUATES : sql_builtin_effects(function);
    return effects | SQL_DOES_WORK | (effects & SQL_ADVANCES_SEQUENCE ? SQL_UNNAMED_SEQUENCE : 0);
}

bool query_take_call(struct client *client, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    struct effects effects = {.bits = effects_of_call(read_u32(&reader))};
    struct request request = admission_request(client, frame, effects, (struct bytes){0});
    if (!admit_pins(client, effects) || !admit_message(client, &request))
        return false;
    session_note(&client->assignment->session, &request, false);
    forward_count_query(client);
    return forward_expecting(client, frame, (struct entry){0});
}
