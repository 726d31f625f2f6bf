#include "relay/reuse.h"

#include <ctype.h>
#include <strings.h>

#include "base/clock.h"
#include "protocol/frame.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/forward.h"
#include "session/fit.h"
#include "session/parse_context.h"
#include "session/prepare.h"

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

static bool qualifies(const struct assignment *assignment, const struct request *request)
{
    const struct client *client = assignment->client;
    /* A cached statement does not notice a temporary table that has come to hide the one that it names. */
    if (client->may_pin || assignment->is_for_reads)
        return false;
    const uint64_t harmless =
        (SQL_DESCRIPTIVE & ~SQL_NOT_PLANNABLE) | SQL_ADVANCES_SEQUENCE | SQL_READS_CUSTOM;
    const struct session *session = &assignment->session;
    return client->pending.statement->shared && !client->pending.reuse_failed &&
           request->effects.names.size == 0 && !(request->reached & ~harmless) &&
           pipeline_is_at_rest(&session->pipeline) && !fit_has_foreign_marks(session) &&
           !parse_context_is_hidden(session) && client->relay->hook == NULL;
}

bool reuse_send(struct assignment *assignment, const struct request *request)
{
    struct session *session = &assignment->session;
    struct client *client = assignment->client;
    struct batch batch;
    if (!qualifies(assignment, request) || !find_batch(buffer_bytes(&client->stream.in), &batch))
        return false;
    const struct statement *statement = client->pending.statement;
    struct statement_key key = parse_context_key(
        session, statement,
        (struct parse_context){client->session.state.reported, client->session.state.settings});
    key.words[0] = ~key.words[0]; /* apart from named statements, whose shapes are watched */
    struct cached_statement *cached = prepare_find_room(session, key);
    if (cached->fresh_until_ns <= client_now(client)) {
        if (may_name_the_present(statement->sql))
            return false;
        cached->fresh_until_ns = client_now(client) + FRESH_NS;
        internal_close(&session->pipeline, cached->name.text, (struct entry){.audience = HIDDEN});
        internal_parse(&session->pipeline, cached->name.text, statement->sql, statement->types,
                       (struct entry){.audience = HIDDEN});
    }

    struct buffer *out = assignment_out(assignment);
    write_header(out, 'B', batch.portal.size + sizeof cached->name.text + batch.bind_rest.size);
    write_bytes(out, batch.portal);
    write_text(out, cached->name.text);
    write_bytes(out, batch.bind_rest);
    write_bytes(out, batch.after_bind);
    pipeline_expect(&session->pipeline, (struct entry){.request = 'B'});
    if (batch.describes)
        pipeline_expect(&session->pipeline, (struct entry){.request = 'D'});
    pipeline_expect(&session->pipeline, (struct entry){.request = 'E'});
    pipeline_expect(&session->pipeline, (struct entry){.request = 'S'});
    session_note(session, request, false);
    forward_mark_used(assignment);
    assignment->reused_size = batch.size;
    assignment->reused_key = key;
    return true;
}

void reuse_confirm(struct pass *pass)
{
    struct assignment *assignment = pass->assignment;
    struct client *client = assignment->client;
    size_t size = assignment->reused_size;
    if (size == 0)
        return;
    assignment->reused_size = 0;
    if (client == NULL)
        return;
    write_header(pass_client_out(pass), '1', 0);
    struct statements *statements = &client->session.statements;
    prepared_drop(statements->unnamed);
    statements->unnamed =
        prepared_create("", client->pending.statement, &client->session.state, client_now(client));
    activity_take_batch(client, (struct bytes){buffer_data(&client->stream.in), size});
    buffer_consume(&client->stream.in, size);
    buffer_trim(&client->stream.in);
    client->pool->entry->counters.bytes_from_clients += size;
    client_clear_pending(client);
    forward_count_query(client);
}

bool reuse_take_error(struct assignment *assignment, struct bytes error)
{
    struct cached_statement *cached =
        statement_cache_find(&assignment->server->session.statements, assignment->reused_key);
    if (cached != NULL)
        cached->fresh_until_ns = 0;
    /* Cancels, time limits, deadlocks and shortages would have struck the client's own statement too. */
    const char *sqlstate = report_field(error, 'C');
    if (assignment->client == NULL || sqlstate[0] == '5' || strncmp(sqlstate, "40", 2) == 0)
        return false;
    pipeline_disown(&assignment->session.pipeline);
    assignment->reused_size = 0;
    assignment->client->pending.reuse_failed = true;
    return true;
}
