#include "session/farewell.h"

#include <stdlib.h>

#include "base/clock.h"

static const uint64_t PATIENCE_NS = 10 * SECOND;

struct farewell {
    struct stream stream;
    struct timer timer;
    struct sessions *sessions;
};

static void close_now(struct sessions *sessions, struct stream *stream)
{
    stream_close(stream);
    sessions->connection_closed(sessions);
}

static void finish(struct timer *timer)
{
    struct farewell *farewell = CONTAINER_OF(timer, struct farewell, timer);
    timer_stop(farewell->stream.loop, timer);
    close_now(farewell->sessions, &farewell->stream);
    free(farewell);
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
        finish(&CONTAINER_OF(stream, struct farewell, stream)->timer);
}

void farewell(struct sessions *sessions, struct stream *stream)
{
    if (buffer_size(&stream->out) > 0) {
        drop_input(stream);
        stream_flush(stream);
    }
    if (buffer_size(&stream->out) == 0) {
        close_now(sessions, stream);
        return;
    }
    struct farewell *farewell = memory_zeroed(sizeof *farewell);
    stream_move(&farewell->stream, stream, on_ready);
    farewell->sessions = sessions;
    farewell->timer.expired = finish;
    timer_start(farewell->stream.loop, &farewell->timer, farewell->stream.loop->now_ns + PATIENCE_NS);
}
