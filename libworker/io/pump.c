#include "io/pump.h"

/* Returns whether there may be more to move at once. */
static bool move_some(struct stream *from, struct stream *to)
{
    if (to->awaits_room)
        return false;
    stream_fill(from, BUFFER_LARGE);
    stream_write(to, buffer_bytes(&from->in));
    buffer_release(&from->in);
    stream_flush(to);
    return from->readable && !to->awaits_room;
}

static void run(struct task *task)
{
    struct pump *pump = CONTAINER_OF(task, struct pump, task);
    bool more_outward = move_some(&pump->near, &pump->far);
    bool more_inward = move_some(&pump->far, &pump->near);
    if (more_outward || more_inward)
        task_schedule(pump->near.loop, task);
    if (pump_side_is_spent(&pump->near, &pump->far) || pump_side_is_spent(&pump->far, &pump->near))
        pump->spent(pump);
}

static void on_near_ready(struct stream *stream)
{
    run(&CONTAINER_OF(stream, struct pump, near)->task);
}

static void on_far_ready(struct stream *stream)
{
    run(&CONTAINER_OF(stream, struct pump, far)->task);
}

void pump_start(struct pump *pump, struct stream *near, struct stream *far, void (*spent)(struct pump *))
{
    *pump = (struct pump){.task.run = run, .spent = spent};
    stream_move(&pump->near, near, on_near_ready);
    stream_move(&pump->far, far, on_far_ready);
    task_schedule(pump->near.loop, &pump->task);
}

void pump_stop(struct pump *pump)
{
    task_cancel(&pump->task);
    stream_close(&pump->near);
    stream_close(&pump->far);
}
