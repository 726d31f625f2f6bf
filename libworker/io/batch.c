#include "io/batch.h"

#include "base/log.h"

enum {
    WORTH_A_RING = 2 /* transfers */
};

static bool has_ring(struct io_batch *batch)
{
    if (batch->ring == NULL && batch->may_use_ring && !batch->unavailable) {
        batch->ring = ring_open();
        batch->unavailable = batch->ring == NULL;
        if (batch->unavailable)
            LOG_DEBUG("io_uring_setup() failed: %m; this worker reads and writes one socket at a time");
    }
    return batch->ring != NULL;
}

static void read_ahead(struct turn_hooks *hooks, struct loop *loop, struct epoll_event *events, size_t count)
{
    struct io_batch *batch = CONTAINER_OF(hooks, struct io_batch, hooks);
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
    if (size < WORTH_A_RING || !has_ring(batch))
        return;

    struct ring_transfer transfers[RING_SIZE];
    for (size_t i = 0; i < size; i++) {
        transfers[i] = (struct ring_transfer){.fd = streams[i]->watch.fd,
                                              .data = buffer_reserve(&streams[i]->in, BUFFER_SMALL),
                                              .size = BUFFER_SMALL};
    }
    ring_run(batch->ring, RING_RECEIVE, transfers, size);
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

static void write_some(struct io_batch *batch)
{
    struct stream *streams[RING_SIZE];
    struct ring_transfer transfers[RING_SIZE];
    size_t size = 0;
    for (; size < RING_SIZE && !list_is_empty(&batch->unsent); size++) {
        struct stream *stream = CONTAINER_OF(batch->unsent.next, struct stream, soon);
        list_remove(&stream->soon);
        streams[size] = stream;
        transfers[size] = (struct ring_transfer){.fd = stream->watch.fd,
                                                 .data = buffer_data(&stream->out),
                                                 .size = (uint32_t)buffer_size(&stream->out)};
    }
    if (size >= WORTH_A_RING && has_ring(batch))
        ring_run(batch->ring, RING_SEND, transfers, size);
    for (size_t i = 0; i < size; i++) {
        buffer_consume(&streams[i]->out, transfers[i].done);
        finish_write(streams[i]);
    }
}

static void write_behind(struct turn_hooks *hooks)
{
    struct io_batch *batch = CONTAINER_OF(hooks, struct io_batch, hooks);
    while (!list_is_empty(&batch->unsent))
        write_some(batch);
    while (!list_is_empty(&batch->unsent_tls))
        finish_write(CONTAINER_OF(batch->unsent_tls.next, struct stream, soon));
}

void io_batch_init(struct io_batch *batch, struct loop *loop)
{
    *batch = (struct io_batch){.hooks = {read_ahead, write_behind}};
    list_init(&batch->unsent);
    list_init(&batch->unsent_tls);
    loop->hooks = &batch->hooks;
}

void io_batch_allow_ring(struct io_batch *batch, bool allowed)
{
    batch->may_use_ring = allowed;
    batch->unavailable = false; /* it may only have been short of descriptors */
    if (!allowed) {
        ring_close(batch->ring);
        batch->ring = NULL;
    }
}

void io_batch_flush(struct io_batch *batch, struct stream *stream)
{
    /* A large write would hold its large block for the whole turn, and has little to gain. */
    if (stream->broken || buffer_capacity(&stream->out) > BUFFER_SMALL) {
        stream_flush(stream);
    } else if (!link_is_listed(&stream->soon)) {
        list_append(stream_is_plain(stream) ? &batch->unsent : &batch->unsent_tls, &stream->soon);
        stream->awaits_answer = stream_is_plain(stream);
    }
}
