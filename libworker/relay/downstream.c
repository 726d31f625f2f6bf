#include "relay/downstream.h"

#include "base/log.h"
#include "relay/cleaning.h"
#include "relay/rerun.h"
#include "relay/responses.h"
#include "relay/riding.h"

enum {
    READS_PER_TURN = 8,
    INSPECTED_MAX = 1024 * 1024 /* only rows and reports can be longer, and they stream */
};

static struct bytes unread(const struct pass *pass)
{
    struct reader reader = reader_of(buffer_bytes(pass->in));
    read_bytes(&reader, pass->run);
    return read_rest(&reader);
}

static void dispose(struct pass *pass, size_t size, bool discarding)
{
    if (discarding) {
        pass_send_run(pass);
        buffer_consume(pass->in, size);
    } else {
        pass->run += size;
    }
}

/* The bulk of all traffic: further whole rows of a result that is being forwarded. */
static void take_rows(struct pass *pass, char type)
{
    struct reader reader = reader_of(unread(pass));
    size_t available = reader.left;
    size_t left = available;
    while (read_u8(&reader) == (uint8_t)type) {
        read_bytes(&reader, (uint32_t)(read_u32(&reader) - 4));
        if (reader.failed)
            break;
        left = reader.left;
    }
    pass->run += available - left;
}

static bool may_stream(const struct assignment *assignment, const struct frame *frame)
{
    if (frame->type == 'E' || frame->type == 'N')
        return frame->body.size >= INSPECTED_MAX;
    if (assignment->rerun.holds && frame->body_size <= RERUN_HELD_MAX_BYTES)
        return false;
    bool is_data = frame->type == 'D' || frame->type == 'd' || frame->type == 'V';
    const struct entry *entry = pipeline_first(&assignment->session.pipeline);
    bool is_read = entry != NULL && entry->audience != TO_CLIENT;
    return is_data && (!is_read || frame->body.size >= INSPECTED_MAX);
}

/* Returns false when more input is needed. */
static bool take_next(struct pass *pass)
{
    struct assignment *assignment = pass->assignment;
    struct bytes input = unread(pass);
    if (assignment->streaming.left > 0) {
        size_t size = size_min(input.size, assignment->streaming.left);
        assignment->streaming.left -= (uint32_t)size;
        dispose(pass, size, assignment->streaming.is_dropped);
        return assignment->streaming.left == 0;
    }
    struct frame frame;
    enum frame_status status = frame_peek(input, &frame);
    if (status == FRAME_INCOMPLETE)
        return false;
    bool incomplete = status == FRAME_PARTIAL && !may_stream(assignment, &frame);
    if (incomplete && frame.body.size < INSPECTED_MAX)
        return false;

    enum fate fate = status == FRAME_INVALID || incomplete ? UNEXPECTED : response_take(pass, &frame);
    if (fate == UNEXPECTED) {
        LOG_WARNING(
            "server process %u sent a malformed or unexpected message of type %d; closing its connection",
            assignment->server->lease.server_pid, (unsigned char)frame.type);
        assignment->lost = true;
        return false;
    }
    assignment->streaming.left = frame.body_size - (uint32_t)frame.body.size;
    assignment->streaming.is_dropped = fate == DROP;
    dispose(pass, FRAME_HEADER_SIZE + frame.body.size, fate == DROP);
    if (fate == FORWARD && status == FRAME_WHOLE && (frame.type == 'D' || frame.type == 'd'))
        take_rows(pass, frame.type);
    return !assignment->lost;
}

static void take_input(struct pass *pass)
{
    while (take_next(pass))
        continue;
    pass_send_run(pass);
}

void downstream_run(struct assignment *assignment)
{
    struct stream *stream = &assignment->server->stream;
    struct pass pass = {assignment, &stream->in, 0};
    for (int reads = 0; stream->readable && !assignment->lost; reads++) {
        struct client *client = assignment->client;
        if (reads > 0 && client != NULL && !client->stream.awaits_room)
            stream_flush(&client->stream);
        assignment->streaming.is_throttled = client != NULL && client->stream.awaits_room;
        if (assignment->streaming.is_throttled)
            break;
        if (reads == READS_PER_TURN) {
            assignment_wake(assignment);
            break;
        }
        if (client == NULL && !cleaning_admits_read(assignment))
            break;
        if (!stream_fill(stream, BUFFER_LARGE))
            break;
        take_input(&pass);
    }
    if (buffer_size(&stream->in) > 0 && !assignment->lost)
        take_input(&pass); /* what the batch has read ahead */
    riding_review(assignment);
    buffer_trim(&stream->in);
    assignment->lost |= stream->ended;
}
