#include "relay/riding.h"

#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/replay.h"

bool riding_admits(struct assignment *assignment, const struct frame *frame)
{
    const struct riding *riding = &assignment->riding;
    if (!replay_is_unconfirmed(&assignment->session))
        return true;
    bool fits = frame->body.size == frame->body_size &&
                buffer_size(&riding->input) + frame->body_size < RIDING_MAX_BYTES;
    return (fits && !riding->has_ended_batch) || pipeline_await(assignment_pipeline(assignment));
}

void riding_record(struct assignment *assignment, struct bytes message)
{
    struct riding *riding = &assignment->riding;
    if (!replay_is_unconfirmed(&assignment->session) || message.size == 0)
        return;
    write_bytes(&riding->input, message);
    riding->has_ended_batch |= message.data[0] == 'S' || message.data[0] == 'Q' || message.data[0] == 'F';
}

void riding_take_back(struct assignment *assignment)
{
    struct riding *riding = &assignment->riding;
    struct client *client = assignment->client;
    pipeline_disown(assignment_pipeline(assignment));
    session_take_back(&assignment->session);
    assignment->used = assignment->session.replay.has_succeeded;
    if (client != NULL && buffer_size(&riding->input) > 0) {
        /* A replay comes first in its transaction, so this is all that has been recorded. */
        buffer_release(&assignment->rerun.input);
        assignment->fresh_input_bytes = 0;
        client->pool->entry->counters.bytes_from_clients -= buffer_size(&riding->input);
        write_bytes(&riding->input, buffer_bytes(&client->stream.in));
        buffer_release(&client->stream.in);
        client->stream.in = riding->input;
        riding->input = (struct buffer){0};
        client_clear_pending(client);
        client_start_waiting(client);
        client->pending->has_server = true;
    }
    if (client != NULL && riding->is_cancelled)
        report_write(client_refusal(client), "ERROR", "57014", NULL,
                     "canceling statement due to user request");
    buffer_release(&riding->input);
    *riding = (struct riding){0};
}

void riding_review(struct assignment *assignment)
{
    if (buffer_size(&assignment->riding.input) == 0 || replay_is_unconfirmed(&assignment->session))
        return;
    buffer_release(&assignment->riding.input);
    assignment->riding = (struct riding){0};
}
