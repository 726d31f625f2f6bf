#include "relay/forward.h"

#include "protocol/writer.h"
#include "relay/riding.h"

static void note_for_standby(struct assignment *assignment, struct bytes input)
{
    assignment->fresh_input_bytes -= (uint32_t)size_min(assignment->fresh_input_bytes, input.size);
    if (assignment->rerun.is_recording)
        write_bytes(&assignment->rerun.input, input);
}

void forward_consume(struct client *client, size_t size)
{
    if (client->assignment != NULL) {
        riding_record(client->assignment, (struct bytes){buffer_data(&client->stream.in), size});
        if (client->assignment->is_for_reads)
            note_for_standby(client->assignment, (struct bytes){buffer_data(&client->stream.in), size});
        client->assignment->unsettled = true;
    }
    buffer_consume(&client->stream.in, size);
    client->pool->entry->counters.bytes_from_clients += size;
}

static void finish(struct client *client, const struct frame *frame, bool discarding)
{
    client->passing = frame->body_size - (uint32_t)frame->body.size;
    client->discarding = discarding;
    forward_consume(client, FRAME_HEADER_SIZE + frame->body.size);
    client_clear_pending(client);
}

void forward_discard(struct client *client, const struct frame *frame)
{
    finish(client, frame, true);
}

void forward_mark_used(struct assignment *assignment)
{
    assignment->used = true;
    if (assignment->timing.transaction_since_ns == 0)
        assignment->timing.transaction_since_ns = assignment->relay->process->loop.now_ns;
}

void forward_count_query(struct client *client)
{
    client->pool->entry->counters.queries++;
    client->relay->process->slot->queries++;
}

bool forward_finish(struct client *client, const struct frame *frame)
{
    forward_mark_used(client->assignment);
    finish(client, frame, false);
    return true;
}

bool forward_message(struct client *client, const struct frame *frame)
{
    struct bytes whole = {buffer_data(&client->stream.in), FRAME_HEADER_SIZE + frame->body.size};
    stream_write(&client->assignment->server->stream, whole);
    return forward_finish(client, frame);
}

bool forward_expecting(struct client *client, const struct frame *frame, struct entry entry)
{
    entry.request = frame->type;
    pipeline_expect(assignment_pipeline(client->assignment), entry);
    return forward_message(client, frame);
}

bool forward_renamed(struct client *client, const struct frame *frame, struct entry entry, const char *name,
                     const char *server_name, struct bytes rest)
{
    struct assignment *assignment = client->assignment;
    struct reader reader = reader_of(frame->body);
    struct bytes before = read_bytes(&reader, (size_t)((const uint8_t *)name - frame->body.data));
    read_text(&reader);
    size_t body_size = frame->body_size - strlen(name) + strlen(server_name);
    entry.request = frame->type;
    pipeline_expect(assignment_pipeline(assignment), entry);
    write_header(assignment_out(assignment), frame->type,
                 rest.data != NULL ? body_size - reader.left + rest.size : body_size);
    write_bytes(assignment_out(assignment), before);
    write_text(assignment_out(assignment), server_name);
    stream_write(&assignment->server->stream, rest.data != NULL ? rest : read_rest(&reader));
    return forward_finish(client, frame);
}
