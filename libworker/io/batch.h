/* Does a turn's small reads together at its start, and its small writes together at its end.
 *
 * On a query's path the cost is not the copying but what surrounds it: entering the kernel, and losing the
 * CPU (and with it the caches) to the process that each write wakes. A batch pays for those once. */
#pragma once
#include "io/ring.h"
#include "io/stream.h"

struct io_batch {
    struct turn_hooks hooks;
    struct link unsent; /* streams, by `soon` */
    struct link unsent_tls;
    struct ring *ring; /* opened by the first turn that has a use for it */
    bool may_use_ring;
    bool unavailable;
};

void io_batch_init(struct io_batch *batch, struct loop *loop);

/* Without a ring the writes still wait for the end of the turn, but take a system call each. */
void io_batch_allow_ring(struct io_batch *batch, bool allowed);

/* Like stream_flush(), by the end of the turn. Until then the bytes stay in `out`.
 * The peer's answer may be put into an empty `in` before `ready` is called, with `readable` left unset. */
void io_batch_flush(struct io_batch *batch, struct stream *stream);
