#include "relay/reuse.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/frame.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/forward.h"
#include "session/lookups.h"
#include "session/naming.h"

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

static bool names_portal(struct reader *body, const struct batch *batch)
{
    return bytes_equal(read_bytes(body, batch->portal.size), batch->portal);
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
    if (batch->describes && (read_u8(&body) != 'P' || !names_portal(&body, batch)))
        return false;
    if (!next_is(&input, 'E', &body) || !names_portal(&body, batch) || !next_is(&input, 'S', &body) ||
        body.left > 0)
        return false;
    batch->after_bind = read_bytes(&tail, tail.left - input.left);
    batch->size = bytes.size - input.left;
    return true;
}

static bool qualifies(const struct assignment *assignment, const struct request *request)
{
    const struct client *client = assignment->client;
    const struct session *session = &assignment->session;
    if (client->pending->reuse_failed || assignment->is_for_reads || client->relay->hook != NULL)
        return false;
    /* Settings that are not known yet might shape a plan that other clients would then get. */
    return !(request->reached & ~SQL_DESCRIPTIVE) && pipeline_is_at_rest(&session->pipeline) &&
           !session->replay.is_due && naming_is_settled(session) && !session_may_have_state(session);
}

bool reuse_send(struct assignment *assignment, const struct request *request)
{
    struct session *session = &assignment->session;
    struct client *client = assignment->client;
    struct batch batch;
    if (client->pending->statement->form == FORM_OTHER || !qualifies(assignment, request) ||
        !find_batch(buffer_bytes(&client->stream.in), &batch))
        return false;
    enum lookup_choice choice = lookups_choose(session, client->pending->statement);
    if (choice != LOOKUP_FROM_CACHE)
        return choice == LOOKUP_WAITS;

    lookups_bind(session, batch.portal, batch.bind_rest);
    write_bytes(assignment_out(assignment), batch.after_bind);
    if (batch.describes)
        pipeline_expect(&session->pipeline, (struct entry){.request = 'D'});
    pipeline_expect(&session->pipeline, (struct entry){.request = 'E'});
    pipeline_expect(&session->pipeline, (struct entry){.request = 'S'});
    session_note(session, request, false);
    forward_mark_used(assignment);
    assignment->reused_size = batch.size;
    return true;
}

/* The batch is the client's for good, and has left it with this unnamed statement. */
static void confirm(struct client *client, struct prepared *unnamed)
{
    size_t size = client->assignment->reused_size;
    client->assignment->reused_size = 0;
    prepared_drop(client->session.statements.unnamed);
    client->session.statements.unnamed = unnamed;
    activity_take_batch(client, (struct bytes){buffer_data(&client->stream.in), size});
    buffer_consume(&client->stream.in, size);
    buffer_trim(&client->stream.in);
    client->pool->entry->counters.bytes_from_clients += size;
    client_clear_pending(client);
    forward_count_query(client);
}

static void take_back(struct assignment *assignment)
{
    pipeline_disown(&assignment->session.pipeline);
    assignment->reused_size = 0;
    if (assignment->client != NULL)
        assignment->client->pending->reuse_failed = true;
}

void reuse_review(struct pass *pass)
{
    struct assignment *assignment = pass->assignment;
    struct client *client = assignment->client;
    if (assignment->session.lookups.verdict == VERDICT_NONE)
        return;
    if (assignment->session.lookups.verdict == VERDICT_STALE || client == NULL) {
        take_back(assignment);
        return;
    }
    write_header(pass_client_out(pass), '1', 0);
    write_header(&client->stream.out, '2', 0);
    client->pool->entry->counters.cached_lookups++;
    confirm(client,
            prepared_create("", client->pending->statement, &client->session.state, client_now(client)));
}

void reuse_take_error(struct pass *pass, struct bytes error)
{
    struct assignment *assignment = pass->assignment;
    struct client *client = assignment->client;
    const char *sqlstate = report_field(error, 'C');
    lookups_take_error(&assignment->session, sqlstate);
    /* A cancel or a time limit would have ended the client's own Parse, as it waited for the table's lock. */
    bool is_lock_timeout = strcmp(sqlstate, "55P03") == 0;
    if (client == NULL || (!is_lock_timeout && strcmp(sqlstate, "57014") != 0)) {
        take_back(assignment);
        return;
    }
    if (is_lock_timeout) {
        char position[sizeof "4294967295"];
        (void)snprintf(position, sizeof position, "%" PRIu32,
                       lookups_table_position(&assignment->session, client->pending->statement));
        report_rewrite(&assignment->substitute, error, (struct report_changes){.position = position});
    }
    confirm(client, NULL);
}
