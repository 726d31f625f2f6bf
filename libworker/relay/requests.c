#include "relay/requests.h"

#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/extended.h"
#include "relay/forward.h"
#include "relay/query.h"
#include "relay/routing.h"
#include "session/prepare.h"

/* Only the server can put a transaction into its failed state, so it is given something that cannot be
 * parsed. */
static const char UNPARSABLE[] = "pgherd refused a statement";

bool request_pass_on(struct client *client)
{
    struct bytes part = {buffer_data(&client->stream.in),
                         size_min(buffer_size(&client->stream.in), client->passing)};
    if (!client->discarding) {
        struct assignment *assignment = client->assignment;
        if (assignment->server->stream.awaits_room)
            return false;
        if (assignment->long_query != NULL) {
            if (client->passing == 1)
                return query_end_long(client);
            part.size = size_min(part.size, client->passing - 1);
            sql_scan_feed(assignment->long_query, part);
        }
        stream_write(&assignment->server->stream, part);
    }
    client->passing -= (uint32_t)part.size;
    forward_consume(client, part.size);
    return true;
}

/* Whether the pooler can answer by itself, as it does for a client that has no server. */
static bool needs_no_server(const struct assignment *assignment)
{
    return assignment == NULL ||
           (pipeline_is_at_rest(&assignment->session.pipeline) && !session_is_busy(&assignment->session));
}

static void send_own_ready(struct client *client)
{
    write_ready_for_query(&client->stream.out, 'I');
    client_call_hook(client, HOOK_NOTHING_RUN, (struct bytes){0});
}

static bool take_sync(struct client *client, const struct frame *frame)
{
    struct assignment *assignment = client->assignment;
    bool is_local = assignment == NULL ||
                    (needs_no_server(assignment) &&
                     (client->skipping || !assignment->used || assignment->server->rest != REST_NONE));
    client->skipping = false;
    if (is_local) {
        send_own_ready(client);
        forward_discard(client, frame);
        return true;
    }
    if (pipeline_is_empty(assignment_pipeline(assignment)))
        assignment->timing.busy_since_ns = client_now(client);
    session_hold_if_needed(&assignment->session);
    pipeline_sync(assignment_pipeline(assignment), TO_CLIENT);
    return forward_finish(client, frame);
}

/* Flush and COPY data ask for no reply, and mean nothing to a server that is not at work for this client. */
static bool take_unanswered(struct client *client, const struct frame *frame)
{
    struct assignment *assignment = client->assignment;
    if (assignment == NULL || pipeline_is_empty(assignment_pipeline(assignment))) {
        forward_discard(client, frame);
        return true;
    }
    if (frame->type == 'c' || frame->type == 'f')
        pipeline_end_copy(assignment_pipeline(assignment));
    return forward_message(client, frame);
}

/* Should this worker die, the keeper must know that a cancel could let a later transaction commit. */
static void tell_of_pipelining(struct assignment *assignment)
{
    struct herd_lease *lease = &assignment->server->lease;
    if (assignment_pipeline(assignment)->client_batches == 0 || (lease->flags & HERD_LEASE_PIPELINED))
        return;
    lease->flags |= HERD_LEASE_PIPELINED;
    mailbox_post(assignment->relay->pools.keeper, HERD_LEASE_PIPELINING, BODY_OF(*lease));
}

bool request_take(struct client *client, const struct frame *frame)
{
    if (frame->type == 'H' || frame->type == 'd' || frame->type == 'c' || frame->type == 'f')
        return take_unanswered(client, frame);
    if (frame->type == 'S')
        return take_sync(client, frame);
    struct assignment *assignment = client->assignment;
    if (assignment != NULL) {
        tell_of_pipelining(assignment);
        if (pipeline_awaits_copy_data(
                assignment_pipeline(assignment))) { /* the server will end the connection */
            assignment->server->must_close = true;
            return forward_message(client, frame);
        }
    }
    if (routing_applies(client) && !routing_choose(client, frame->type))
        return false;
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

static void refuse_by_server(struct assignment *assignment, bool is_simple, bool drops_unnamed)
{
    struct pipeline *pipeline = assignment_pipeline(assignment);
    const struct pending *pending = &assignment->client->pending;
    if (pending->fails_commit)
        internal_simple_query(pipeline, bytes_of_text("ROLLBACK"), (struct entry){.audience = INTERNAL});
    write_bytes(&assignment->substitute, buffer_bytes(&pending->refusal));
    forward_mark_used(assignment);
    struct entry entry =
        is_simple || drops_unnamed ? prepare_drop_unnamed(&assignment->session) : (struct entry){0};
    if (is_simple)
        internal_simple_query(pipeline, bytes_of_text(UNPARSABLE), entry);
    else
        internal_parse(pipeline, drops_unnamed ? "" : INTERNAL_PREFIX, bytes_of_text(UNPARSABLE), no_types(),
                       entry);
}

bool request_refuse(struct client *client, const struct frame *frame)
{
    struct assignment *assignment = client->assignment;
    struct reader reader = reader_of(frame->body);
    bool is_simple = frame->type == 'Q' || frame->type == 'F';
    bool drops_unnamed = frame->type == 'Q' || (frame->type == 'P' && read_u8(&reader) == 0);
    if ((assignment != NULL && !pipeline_await(assignment_pipeline(assignment))) ||
        !routing_admits_refusal(client))
        return false;
    if (needs_no_server(assignment)) {
        write_bytes(&client->stream.out, buffer_bytes(&client->pending.refusal));
        client->pool->entry->counters.errors++;
        activity_take_refusal(client);
        client->skipping = !is_simple;
        if (is_simple)
            send_own_ready(client);
        if (drops_unnamed)
            prepared_assign(&client->session.statements.unnamed, NULL);
    } else {
        refuse_by_server(assignment, is_simple, drops_unnamed);
    }
    forward_discard(client, frame);
    return true;
}
