#include "relay/lingering_close.h"

#include <stdlib.h>

#include "base/clock.h"

static const uint64_t PATIENCE_NS = 10 * SECOND;

struct lingering_close {
    struct stream stream;
    struct timer timer;
    struct relay *relay;
};

static void close_now(struct relay *relay, struct stream *stream)
{
    stream_close(stream);
    relay->connection_closed(relay);
}

static void finish(struct timer *timer)
{
    struct lingering_close *closing = CONTAINER_OF(timer, struct lingering_close, timer);
    timer_stop(closing->stream.loop, timer);
    close_now(closing->relay, &closing->stream);
    free(closing);
}

/* Closing with input unread resets the connection, and the kernel then drops what it has not sent yet. */
static void drop_input(struct stream *stream)
{
    stream_fill(stream, BUFFER_LARGE);
    buffer_release(&stream->in);
}

static void on_ready(struct stream *stream)
{
    drop_input(stream);
    if (buffer_size(&stream->out) == 0)
        finish(&CONTAINER_OF(stream, struct lingering_close, stream)->timer);
}

void lingering_close(struct relay *relay, struct stream *stream)
{
    if (buffer_size(&stream->out) > 0) {
        drop_input(stream);
        stream_flush(stream);
    }
    if (buffer_size(&stream->out) == 0) {
        close_now(relay, stream);
        return;
    }
    struct lingering_close *closing = memory_zeroed(sizeof *closing);
    stream_move(&closing->stream, stream, on_ready);
    closing->relay = relay;
    closing->timer.expired = finish;
    timer_start(closing->stream.loop, &closing->timer, closing->stream.loop->now_ns + PATIENCE_NS);
}
