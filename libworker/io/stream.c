#include "io/stream.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "io/stall.h"

enum {
    WORTH_SENDING_DIRECTLY = 4096
};

static const uint32_t INPUT_EVENTS = EPOLLIN | EPOLLRDHUP | EPOLLET;

static ssize_t plain_receive(struct stream *stream, uint8_t *target, size_t room)
{
    ssize_t count = recv(stream->watch.fd, target, room, 0);
    if (count > 0) {
        /* A short read has emptied the socket, and more data makes a new edge. An end already seen does not.
         */
        if ((size_t)count < room && !stream->hung_up)
            stream->readable = false;
        return count;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR))
        return -1;
    stream->readable = errno == EINTR;
    return 0;
}

static ssize_t plain_send(struct stream *stream, const uint8_t *data, size_t size)
{
    ssize_t count = send(stream->watch.fd, data, size, MSG_NOSIGNAL);
    if (count >= 0)
        return count;
    return errno == EAGAIN || errno == EINTR ? 0 : -1;
}

const struct transport plain_transport = {plain_receive, plain_send, NULL};

static void set_awaits_room(struct stream *stream, bool awaits)
{
    if (stream->awaits_room == awaits)
        return;
    stream->awaits_room = awaits;
    loop_rewatch(stream->loop, &stream->watch, awaits ? INPUT_EVENTS | EPOLLOUT : INPUT_EVENTS);
}

static void on_events(struct watch *watch, uint32_t events)
{
    struct stream *stream = CONTAINER_OF(watch, struct stream, watch);
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        stream->hung_up = true;
    /* TLS may need to write in order to read, so for it any event is a reason to try. */
    if ((events & ~(uint32_t)EPOLLOUT) != 0 || !stream_is_plain(stream))
        stream->readable = !stream->ended;
    if (stream->awaits_room)
        stream_flush(stream);
    stream->ready(stream);
}

struct stream *stream_of(struct watch *watch)
{
    return watch != NULL && watch->ready == on_events ? CONTAINER_OF(watch, struct stream, watch) : NULL;
}

bool stream_open(struct stream *stream, struct loop *loop, int fd, void (*ready)(struct stream *))
{
    *stream = (struct stream){
        .watch = {fd, on_events}, .loop = loop, .ready = ready, .transport = &plain_transport};
    if (loop_watch(loop, &stream->watch, INPUT_EVENTS))
        return true;
    close(fd);
    stream->watch.fd = -1;
    return false;
}

bool stream_open_read(struct stream *stream, struct loop *loop, int fd, void (*ready)(struct stream *))
{
    struct stream early = {.watch.fd = fd, .transport = &plain_transport, .readable = true};
    stream_fill(&early, BUFFER_SMALL);
    if (!stream_open(stream, loop, fd, ready)) {
        buffer_release(&early.in);
        return false;
    }
    stream->in = early.in;
    stream->ended = early.ended;
    return true;
}

static void mark_closed(struct stream *stream)
{
    *stream = (struct stream){
        .watch.fd = -1, .loop = stream->loop, .transport = &plain_transport, .ended = true, .broken = true};
}

void stream_move(struct stream *target, struct stream *source, void (*ready)(struct stream *))
{
    stream_hurry(source);
    *target = *source;
    target->awaits_answer = false;
    target->ready = ready;
    loop_watch_moved(target->loop, &target->watch);
    mark_closed(source);
}

void stream_close(struct stream *stream)
{
    if (stream_is_open(stream)) {
        stream_hurry(stream);
        if (stream->transport->finish != NULL)
            stream->transport->finish(stream);
        if (stream->lifted_timeout_ms != 0) /* the socket may live on in another process */
            stall_review(stream->watch.fd, &stream->lifted_timeout_ms);
        if (stream->shared)
            loop_unwatch(stream->loop, &stream->watch);
        else
            loop_forget(stream->loop, &stream->watch);
        close(stream->watch.fd);
    }
    buffer_release(&stream->in);
    buffer_release(&stream->out);
    mark_closed(stream);
}

bool stream_fill(struct stream *stream, size_t limit)
{
    if (!stream->readable || stream->ended)
        return false;
    stream->awaits_answer = false;
    /* Fill the block at hand if half of what is asked for fits, rather than move to a larger one. */
    uint8_t *target = buffer_reserve(&stream->in, stream->in.storage == NULL ? limit : (limit + 1) / 2);
    size_t room = size_min(limit, buffer_capacity(&stream->in) - stream->in.end);
    ssize_t count = stream->transport->receive(stream, target, room);
    if (count < 0) {
        stream->ended = true;
        stream->readable = false;
    }
    if (count <= 0)
        return false;
    buffer_commit(&stream->in, (size_t)count);
    return true;
}

/* Returns how many bytes need no more sending. */
static size_t send_some(struct stream *stream, struct bytes bytes)
{
    size_t sent = 0;
    while (sent < bytes.size && !stream->broken) {
        ssize_t count = stream->transport->send(stream, bytes.data + sent, bytes.size - sent);
        if (count == 0)
            return sent;
        if (count < 0)
            stream->broken = true;
        else
            sent += (size_t)count;
    }
    return bytes.size;
}

void stream_flush(struct stream *stream)
{
    list_remove(&stream->soon);
    if (stream->loop != NULL)
        stream->loop->has_output = true;
    buffer_consume(&stream->out, send_some(stream, buffer_bytes(&stream->out)));
    bool drained = buffer_size(&stream->out) == 0;
    if (drained)
        buffer_release(&stream->out);
    set_awaits_room(stream, !drained);
}

void stream_hurry(struct stream *stream)
{
    if (link_is_listed(&stream->soon))
        stream_flush(stream);
}

void stream_write(struct stream *stream, struct bytes bytes)
{
    size_t sent = 0;
    if (bytes.size >= WORTH_SENDING_DIRECTLY && buffer_size(&stream->out) == 0)
        sent = send_some(stream, bytes);
    if (sent < bytes.size)
        buffer_append(&stream->out, bytes.data + sent, bytes.size - sent);
}

void stream_await_room(struct stream *stream)
{
    set_awaits_room(stream, true);
}
