/* A slow round of a loop's streams, for stall_review(). While nothing is written, there is none. */
#pragma once
#include "io/loop.h"

struct stall_sweep {
    struct loop *loop;
    struct timer timer;
    size_t next_fd; /* 0 between rounds */
};

void stall_sweep_init(struct stall_sweep *sweep, struct loop *loop);

/* Call after every turn of the loop. */
static inline void stall_sweep_within(struct stall_sweep *sweep, uint64_t interval_ns)
{
    if (sweep->loop->has_output)
        timer_ring_by(sweep->loop, &sweep->timer, sweep->loop->now_ns + interval_ns);
}
