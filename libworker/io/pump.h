/* Copies bytes both ways between two streams, unread, with back-pressure. */
#pragma once
#include "io/stream.h"

struct pump {
    struct stream near;
    struct stream far;
    struct task task;
    /* Called after every round in which a side is found spent. It may stop or free the pump. */
    void (*spent)(struct pump *pump);
};

/* Takes both streams over, with whatever they have buffered. */
void pump_start(struct pump *pump, struct stream *near, struct stream *far, void (*spent)(struct pump *));

/* Closes whichever streams have not been moved out. */
void pump_stop(struct pump *pump);

/* Whether `from` has ended, and all that it sent has been passed on. */
static inline bool pump_side_is_spent(const struct stream *from, const struct stream *to)
{
    return from->ended && buffer_size(&to->out) == 0;
}
