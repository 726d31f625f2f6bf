#include "io/bundle.h"

#include "base/log.h"

enum {
    WORTH_A_RING = 2 /* transfers */
};

static bool has_ring(struct bundle *bundle)
{
    if (bundle->ring == NULL && bundle->may_use_ring && !bundle->unavailable) {
        bundle->ring = ring_open();
        bundle->unavailable = bundle->ring == NULL;
        if (bundle->unavailable)
            LOG_DEBUG("io_uring_setup() failed: %m; this worker reads and writes one socket at a time");
    }
    return bundle->ring != NULL;
}

static void read_ahead(struct turn_hooks *hooks, struct loop *loop, struct epoll_event *events, size_t count)
{
    struct bundle *bundle = CONTAINER_OF(hooks, struct bundle, hooks);
    struct epoll_event *chosen[RING_SIZE];
    struct stream *streams[RING_SIZE];
    size_t size = 0;
    for (size_t i = 0; i < count && size < RING_SIZE; i++) {
        struct stream *stream =
            events[i].events == EPOLLIN ? stream_of(loop_watch_of(loop, &events[i])) : NULL;
        if (stream != NULL && stream->awaits_answer && !stream->readable && stream->in.storage == NULL) {
            chosen[size] = &events[i];
            streams[size++] = stream;
        }
    }
    if (size < WORTH_A_RING || !has_ring(bundle))
        return;

    struct ring_transfer transfers[RING_SIZE];
    for (size_t i = 0; i < size; i++) {
        transfers[i] = (struct ring_transfer){.fd = streams[i]->watch.fd,
                                              .data = buffer_reserve(&streams[i]->in, BUFFER_SMALL),
                                              .size = BUFFER_SMALL};
    }
    ring_run(bundle->ring, RING_RECEIVE, transfers, size);
    for (size_t i = 0; i < size; i++) {
        streams[i]->awaits_answer = false;
        buffer_commit(&streams[i]->in, transfers[i].done);
        if (transfers[i].done == 0)
            buffer_release(&streams[i]->in);
        else if (transfers[i].done < BUFFER_SMALL)
            chosen[i]->events = 0; /* a short read has emptied the socket */
    }
}

static void finish_write(struct stream *stream)
{
    stream_flush(stream);
    /* Its owner is not on the stack to notice, so an event must tell it. */
    if (stream->broken)
        stream_await_room(stream);
}

static void write_some(struct bundle *bundle)
{
    struct stream *streams[RING_SIZE];
    struct ring_transfer transfers[RING_SIZE];
    size_t size = 0;
    for (; size < RING_SIZE && !list_is_empty(&bundle->unsent); size++) {
        struct stream *stream = CONTAINER_OF(bundle->unsent.next, struct stream, soon);
        list_remove(&stream->soon);
        streams[size] = stream;
        transfers[size] = (struct ring_transfer){.fd = stream->watch.fd,
                                                 .data = buffer_data(&stream->out),
                                                 .size = (uint32_t)buffer_size(&stream->out)};
    }
    if (size >= WORTH_A_RING && has_ring(bundle))
        ring_run(bundle->ring, RING_SEND, transfers, size);
    for (size_t i = 0; i < size; i++) {
        buffer_consume(&streams[i]->out, transfers[i].done);
        finish_write(streams[i]);
    }
}

static void write_behind(struct turn_hooks *hooks)
{
    struct bundle *bundle = CONTAINER_OF(hooks, struct bundle, hooks);
    while (!list_is_empty(&bundle->unsent))
        write_some(bundle);
    while (!list_is_empty(&bundle->unsent_tls))
        finish_write(CONTAINER_OF(bundle->unsent_tls.next, struct stream, soon));
}

void bundle_init(struct bundle *bundle, struct loop *loop)
{
    *bundle = (struct bundle){.hooks = {read_ahead, write_behind}};
    list_init(&bundle->unsent);
    list_init(&bundle->unsent_tls);
    loop->hooks = &bundle->hooks;
}

void bundle_allow_ring(struct bundle *bundle, bool allowed)
{
    bundle->may_use_ring = allowed;
    bundle->unavailable = false; /* it may only have been short of descriptors */
    if (!allowed) {
        ring_close(bundle->ring);
        bundle->ring = NULL;
    }
}

void bundle_flush(struct bundle *bundle, struct stream *stream)
{
    /* A large write would hold its large block for the whole turn, and has little to gain. */
    if (stream->broken || stream->out.capacity > BUFFER_SMALL) {
        stream_flush(stream);
    } else if (!link_is_listed(&stream->soon)) {
        list_append(stream_is_plain(stream) ? &bundle->unsent : &bundle->unsent_tls, &stream->soon);
        stream->awaits_answer = stream_is_plain(stream);
    }
}
