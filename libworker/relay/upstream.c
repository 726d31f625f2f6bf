#include "relay/upstream.h"

#include "pool/queue.h"
#include "protocol/report.h"
#include "relay/activity.h"
#include "relay/deadlines.h"
#include "relay/delivery.h"
#include "relay/forward.h"
#include "relay/keeping.h"
#include "relay/lifecycle.h"
#include "relay/moving.h"
#include "relay/requests.h"
#include "relay/riding.h"
#include "relay/routing.h"
#include "relay/shutout.h"
#include "relay/startup.h"

enum {
    READS_PER_TURN = 4,
    SMALL_MESSAGE_MAX = 10000 - 4,        /* PostgreSQL's own two limits, */
    LARGE_MESSAGE_MAX = 0x3fffffff - 128, /* less room for a longer statement name */
    UNREAD_INPUT_MAX = 8 * 1024 * 1024    /* what the kernel may still hold of a client that has hung up */
};

enum step {
    STEP_TAKEN,
    STEP_NEEDS_INPUT, /* more input is needed */
    STEP_BLOCKED      /* or the client is closed */
};

static enum step taken_if(bool taken)
{
    return taken ? STEP_TAKEN : STEP_BLOCKED;
}

/* -1 for a type that no client may send. */
static int64_t size_limit(char type)
{
    switch (type) {
    case 'Q':
    case 'P':
    case 'B':
    case 'F':
    case 'd':
        return LARGE_MESSAGE_MAX;
    case 'D':
    case 'E':
    case 'C':
    case 'f':
        return SMALL_MESSAGE_MAX;
    case 'S':
    case 'H':
    case 'X':
    case 'c':
        return 0;
    default:
        return -1;
    }
}

static bool is_skipping(const struct client *client)
{
    const struct session *session = client->assignment != NULL ? &client->assignment->session : NULL;
    if (session == NULL || (session->work.finish != NULL && session->work.audience == INTERNAL))
        return client->skipping;
    return client->skipping || session->pipeline.skipping;
}

static bool has_come_enough(struct client *client, const struct frame *frame)
{
    if (frame->type == 'd' || is_skipping(client) || buffer_size(&client->pending->refusal) > 0)
        return frame->body.size > 0;
    if (frame->type != 'P' || !client->session.tracked)
        return frame->body.size >= REQUEST_HELD_MAX;

    /* Its text must be kept, to be prepared again elsewhere. */
    int64_t limit = client->pool->rules.settings.client_statement_bytes;
    if (limit == 0 || frame->body_size <= limit)
        return false;
    report_write(client_refusal(client), "ERROR", "54000", "Raise pool.client_statement_bytes.",
                 "a prepared statement of %u bytes is larger than the %lld that pgherd allows",
                 frame->body_size, (long long)limit);
    return frame->body.size > 0;
}

/* A client that always has more on its way would otherwise never let go of its server. */
static bool should_yield(const struct assignment *assignment)
{
    if (!assignment->ended_transaction || !assignment_is_between_transactions(assignment) ||
        assignment_is_reserved(assignment))
        return false;
    return assignment->relay->departure != DEPARTURE_NONE ||
           (!assignment->server->pool->rules.settings.shuffle && keeping_must_end(assignment)) ||
           (!keeping_is_needed(assignment) &&
            (queue_wants_server(assignment->server) || turns_are_over(assignment->server)));
}

/* A resting server that others are waiting for is settled and released first. */
static bool waits_to_part(struct assignment *assignment)
{
    if (assignment->server->rest == REST_NONE || !keeping_must_end(assignment))
        return false;
    client_start_waiting(assignment->client);
    if (assignment_is_quiet(assignment) && !assignment->session.check.is_waiting)
        assignment_wake(assignment);
    return true;
}

static bool assignment_accepts(struct assignment *assignment, const struct frame *frame)
{
    char type = frame->type;
    if (waits_to_part(assignment) || session_is_busy(&assignment->session) || assignment->lost ||
        assignment->session.is_broken || assignment->reused_size > 0 || assignment->ready_held ||
        assignment->listening.stage != LISTENING_AT_REST || assignment->server->stream.awaits_room ||
        !riding_admits(assignment, frame))
        return false;
    if (pipeline_awaits_copy_data(&assignment->session.pipeline))
        return assignment->session.pipeline.count < 2 * PIPELINE_MAX || type != 'S';
    /* A cancel hits whatever runs when it arrives, and a client knows nothing of those that the pooler sends.
     */
    if (assignment->cancel != NULL)
        return false;
    if (assignment->session.pipeline.count >= PIPELINE_MAX)
        return pipeline_await(&assignment->session.pipeline);
    if (type == 'S' || type == 'H' || type == 'd' || type == 'c' || type == 'f')
        return true;
    if (!pipeline_is_empty(&assignment->session.pipeline) && should_yield(assignment))
        assignment->session.is_holding = true;
    if (assignment->session.is_holding && pipeline_await(&assignment->session.pipeline) &&
        assignment_is_quiet(assignment))
        assignment_wake(assignment);
    return !assignment->session.is_holding;
}

/* What was sent ahead of a Terminate is run and answered. */
static enum step take_terminate(struct client *client)
{
    struct assignment *assignment = client->assignment;
    if (assignment == NULL || pipeline_awaits_copy_data(&assignment->session.pipeline) ||
        (!assignment->ready_held && assignment->session.pipeline.for_client == 0) ||
        pipeline_await(&assignment->session.pipeline))
        client_close(client);
    return STEP_BLOCKED;
}

static enum step take_message(struct client *client)
{
    if (buffer_size(&client->stream.in) == 0)
        return STEP_NEEDS_INPUT;
    if (client->passing > 0)
        return taken_if(request_pass_on(client));
    struct frame frame;
    enum frame_status status = frame_peek(buffer_bytes(&client->stream.in), &frame);
    if (status == FRAME_INCOMPLETE)
        return STEP_NEEDS_INPUT;
    if (status == FRAME_INVALID || frame.body_size > size_limit(frame.type)) {
        client_fail(client, "08P01", NULL,
                    size_limit(frame.type) < 0 ? "invalid frontend message type %d"
                                               : "invalid length of a message of type %d",
                    (unsigned char)frame.type);
        return STEP_BLOCKED;
    }
    if (status == FRAME_PARTIAL && !has_come_enough(client, &frame))
        return STEP_NEEDS_INPUT;
    if (frame.type == 'X')
        return take_terminate(client);
    if (is_skipping(client) && frame.type != 'S') {
        forward_discard(client, &frame);
        return STEP_TAKEN;
    }
    /* Replies that the pooler makes itself must not pile up for a client that does not read. */
    if (client->assignment != NULL
            ? !assignment_accepts(client->assignment, &frame) ||
                  (client->stream.awaits_room && client->assignment->server->rest != REST_NONE)
            : client->stream.awaits_room)
        return STEP_BLOCKED;
    if (client->waiter.kind != WAIT_NONE || client->pending->is_held)
        return STEP_BLOCKED;
    if (routing_applies(client) && routing_needs_input(client))
        return STEP_NEEDS_INPUT;
    activity_take_request(client, &frame);
    return taken_if(buffer_size(&client->pending->refusal) > 0 ? request_refuse(client, &frame)
                                                               : request_take(client, &frame));
}

/* Whether a client that has hung up said Terminate first. */
static bool is_leaving_in_order(struct client *client)
{
    struct stream *stream = &client->stream;
    static const uint8_t terminate[] = {'X', 0, 0, 0, 4};
    if (!client->leaving) {
        while (buffer_size(&stream->in) < UNREAD_INPUT_MAX && stream_fill(stream, BUFFER_LARGE))
            continue;
        struct reader reader = reader_of(buffer_bytes(&stream->in));
        read_bytes(&reader, reader.left - sizeof terminate);
        client->leaving = bytes_equal(read_rest(&reader), (struct bytes){terminate, sizeof terminate});
    }
    return client->leaving;
}

static void flush_server(struct client *client)
{
    struct assignment *assignment = client->assignment;
    if (assignment == NULL || !stream_needs_flush(&assignment->server->stream))
        return;
    /* The answer to a batched write is read unasked, so one must be due, and the client must be taking its
     * replies. */
    if (pipeline_is_empty(&assignment->session.pipeline) || client->stream.awaits_room)
        stream_flush(&assignment->server->stream);
    else
        io_batch_flush(&client->relay->batch, &assignment->server->stream);
}

/* The audit must hear of a client's last transaction too, so its leaving waits for the probe. */
static bool awaits_audit(const struct client *client)
{
    return client->assignment != NULL && client->assignment->session.probe.is_audit;
}

static void take_input(struct client *client)
{
    if (awaits_audit(client))
        return;
    enum step step = STEP_BLOCKED;
    for (int reads = 0; client->started && !client->closed;) {
        step = take_message(client);
        if (step == STEP_BLOCKED || (step == STEP_NEEDS_INPUT && !client->stream.readable))
            break;
        if (step == STEP_TAKEN)
            continue;
        if (reads++ == READS_PER_TURN) {
            client_wake(client);
            break;
        }
        flush_server(client);
        stream_fill(&client->stream, BUFFER_LARGE);
    }
    if (client->closed)
        return;
    bool gone = step == STEP_NEEDS_INPUT ? client->stream.ended
                                         : client->stream.hung_up && !is_leaving_in_order(client);
    flush_server(client);
    if (gone || client->stream.broken)
        client_close(client);
}

static bool is_between_transactions(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    if (assignment == NULL)
        return !client->skipping;
    return assignment->used && assignment_client_is_idle(assignment) && client->passing == 0;
}

/* What the pooler wants of a client, as opposed to what the client wants. */
static void follow_orders(struct client *client)
{
    bool is_shut_out = client->may_be_shut_out && shutout_disconnects(client);
    client->may_be_shut_out = false;
    if (is_shut_out)
        client_fail(client, "57P01", NULL, "terminating connection due to administrator command");
    else if (client->relay->departure == DEPARTURE_DRAIN && is_between_transactions(client))
        client_fail(client, "57P01", NULL, "terminating connection because pgherd is shutting down");
    else if (client->misrouted && client->assignment == NULL)
        client_reroute(client);
}

void upstream_run(struct client *client)
{
    client_begin_pending(client);
    follow_orders(client);
    if (!client->closed)
        delivery_review(client);
    if (!client->closed && !client->started)
        startup_advance(client);
    if (!client->closed)
        take_input(client);
    if (client->closed)
        return;

    buffer_trim(&client->stream.in);
    client_flush(client);
    struct assignment *assignment = client->assignment;
    if (assignment != NULL) {
        /* A message may have been dropped that the server was kept for, or been the last that it waited for.
         */
        bool may_settle =
            assignment_is_quiet(assignment) && !assignment_is_reserved(assignment) && assignment->unsettled;
        if (may_settle || (assignment->streaming.is_throttled && !client->stream.awaits_room))
            assignment_wake(assignment);
    }
    deadlines_review(client);
    client_end_pending_if_idle(client);
    if (client_is_to_move(client))
        moving_send_away(client);
}
