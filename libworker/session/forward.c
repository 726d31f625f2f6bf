#include "session/forward.h"

#include "wire/writer.h"

void forward_consume(struct client *client, size_t size)
{
    buffer_consume(&client->stream.in, size);
    client->pool->entry->counters.bytes_from_clients += size;
    if (client->exchange != NULL)
        client->exchange->unsettled = true;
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

bool forward_finish(struct client *client, const struct frame *frame)
{
    exchange_mark_used(client->exchange);
    finish(client, frame, false);
    return true;
}

bool forward_message(struct client *client, const struct frame *frame)
{
    struct bytes whole = {buffer_data(&client->stream.in), FRAME_HEADER_SIZE + frame->body.size};
    stream_write(&client->exchange->server->stream, whole);
    return forward_finish(client, frame);
}

bool forward_expecting(struct client *client, const struct frame *frame, struct reply reply)
{
    reply.request = frame->type;
    exchange_expect(client->exchange, reply);
    return forward_message(client, frame);
}

bool forward_renamed(struct client *client, const struct frame *frame, struct reply reply, const char *name,
                     const char *server_name)
{
    struct exchange *exchange = client->exchange;
    struct reader reader = reader_of(frame->body);
    struct bytes before = read_bytes(&reader, (size_t)((const uint8_t *)name - frame->body.data));
    read_text(&reader);
    reply.request = frame->type;
    exchange_expect(exchange, reply);
    write_header(exchange_out(exchange), frame->type, frame->body_size - strlen(name) + strlen(server_name));
    write_bytes(exchange_out(exchange), before);
    write_text(exchange_out(exchange), server_name);
    stream_write(&exchange->server->stream, read_rest(&reader));
    return forward_finish(client, frame);
}
