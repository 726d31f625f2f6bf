#include "io/stall_sweep.h"

#include "io/stall.h"
#include "io/stream.h"

enum {
    DESCRIPTORS_PER_TURN = 256 /* so that a crowd of clients delays no query */
};

static void on_timer(struct timer *timer)
{
    struct stall_sweep *sweep = CONTAINER_OF(timer, struct stall_sweep, timer);
    struct loop *loop = sweep->loop;
    if (sweep->next_fd == 0)
        loop->has_output = false;
    size_t end = size_min(sweep->next_fd + DESCRIPTORS_PER_TURN, loop->watch_capacity);
    for (; sweep->next_fd < end; sweep->next_fd++) {
        struct stream *stream = stream_of(loop->watches[sweep->next_fd].watch);
        if (stream != NULL && stall_review(stream->watch.fd, &stream->lifted_timeout_ms))
            loop->has_output = true;
    }
    if (end < loop->watch_capacity)
        timer_start(loop, timer, loop->now_ns);
    else
        sweep->next_fd = 0;
}

void stall_sweep_init(struct stall_sweep *sweep, struct loop *loop)
{
    *sweep = (struct stall_sweep){.loop = loop, .timer.expired = on_timer};
}
