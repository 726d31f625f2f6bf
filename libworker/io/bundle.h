/* Does a turn's small reads together at its start, and its small writes together at its end.
 *
 * On a query's path the cost is not the copying but what surrounds it: entering the kernel, and losing the
 * CPU (and with it the caches) to the process that each write wakes. A bundle pays for those once. */
#pragma once
#include "io/ring.h"
#include "io/stream.h"

struct bundle {
    struct turn_hooks hooks;
    struct link unsent; /* streams, by `soon` */
    struct link unsent_tls;
    struct ring *ring; /* opened by the first turn that has a use for it */
    bool may_use_ring;
    bool unavailable;
};

void bundle_init(struct bundle *bundle, struct loop *loop);

/* Without a ring the writes still wait for the end of the turn, but take a system call each. */
void bundle_allow_ring(struct bundle *bundle, bool allowed);

/* Like stream_flush(), by the end of the turn. Until then the bytes stay in `out`.
 * The peer's answer may be put into an empty `in` before `ready` is called, with `readable` left unset. */
void bundle_flush(struct bundle *bundle, struct stream *stream);
