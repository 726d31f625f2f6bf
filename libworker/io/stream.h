/* A non-blocking socket with its two buffers, behind a transport. It is watched edge-triggered, so pausing
 * and resuming reads costs no system call; the owner must keep reading while `readable` is set, or come back
 * later by itself. */
#pragma once
#include <sys/types.h>

#include "base/buffer.h"
#include "io/loop.h"

struct stream;

/* receive() and send() return a count, 0 for "not now", or -1 at the end of the stream or on an error.
 * receive() clears `readable` when it knows that nothing is left, in the kernel or in the transport.
 * After a send() of 0, the next one begins with the same bytes, though perhaps at another address. */
struct transport {
    ssize_t (*receive)(struct stream *stream, uint8_t *target, size_t room);
    ssize_t (*send)(struct stream *stream, const uint8_t *data, size_t size);
    void (*finish)(struct stream *stream); /* before the socket is closed; may be NULL */
};

extern const struct transport plain_transport;

struct stream {
    struct watch watch; /* fd is -1 once closed */
    struct loop *loop;
    void (*ready)(struct stream *stream); /* something may have changed; queued output has been tried */
    const struct transport *transport;
    void *session; /* the transport's */
    struct buffer in;
    struct buffer out;
    struct link soon;           /* listed while `out` waits for the end of the turn: see batch.h */
    uint32_t lifted_timeout_ms; /* see stall.h */
    bool readable : 1;          /* a read may yield something */
    bool hung_up : 1;           /* the peer has closed or reset its end, though input may remain */
    bool ended : 1;             /* a read has met the end of the input */
    bool broken : 1;            /* a write has failed; further output is dropped */
    bool awaits_room : 1;       /* watched for EPOLLOUT */
    bool awaits_answer : 1;     /* nothing has been read since io_batch_flush() */
    bool shared : 1; /* another descriptor refers to the socket, so close() would not remove it from epoll */
};

/* Takes `fd` over, and closes it on failure. */
MUST_CHECK bool stream_open(struct stream *stream, struct loop *loop, int fd, void (*ready)(struct stream *));

/* Likewise, for a socket that has nearly always been sent something: `in` begins with a first read. Once the
 * socket is watched, that would cost an event and a second read. */
MUST_CHECK bool stream_open_read(struct stream *stream, struct loop *loop, int fd,
                                 void (*ready)(struct stream *));

/* Give an open stream, with its buffers and transport, to a new owner. `source` is left closed. */
void stream_move(struct stream *target, struct stream *source, void (*ready)(struct stream *));

/* Safe to call twice. Output that is still queued is lost. */
void stream_close(struct stream *stream);

/* NULL unless `watch` is a stream's. */
struct stream *stream_of(struct watch *watch);

/* Whether there is output that nothing would send without a flush. */
static inline bool stream_needs_flush(const struct stream *stream)
{
    return buffer_size(&stream->out) > 0 && !stream->awaits_room && !link_is_listed(&stream->soon);
}

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->watch.fd >= 0;
}

static inline bool stream_is_plain(const struct stream *stream)
{
    return stream->transport == &plain_transport;
}

/* Read once, at most `limit` bytes, onto the end of `in`. Returns whether anything came.
 * Call buffer_trim() on `in` when done with it, so that an idle stream holds no block. */
bool stream_fill(struct stream *stream, size_t limit);

/* Send what is queued in `out`; the rest follows when there is room. */
void stream_flush(struct stream *stream);

/* Send now what was left for the end of the turn, if anything was. */
void stream_hurry(struct stream *stream);

/* Queue bytes for the next stream_flush(). A long run is sent at once where it can be, to spare the copy. */
void stream_write(struct stream *stream, struct bytes bytes);

/* Have `ready` called when the socket takes output, as when connect() completes. */
void stream_await_room(struct stream *stream);
