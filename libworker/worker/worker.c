#include "worker/worker.h"

#include "activity/incidents.h"
#include "base/signals.h"
#include "io/stall_sweep.h"
#include "worker/orders.h"
#include "worker/retirement.h"

static void on_supervisor_gone(struct mailbox *mailbox)
{
    retirement_begin_orphaned(CONTAINER_OF(mailbox, struct worker, process.supervisor));
}

static void on_termination(struct watch *watch, uint32_t events)
{
    (void)events;
    struct worker *worker = CONTAINER_OF(watch, struct worker, termination);
    loop_unwatch(&worker->process.loop, watch);
    retirement_begin_orphaned(worker);
}

static bool watch_termination(struct worker *worker)
{
    worker->termination = (struct watch){signal_fd_for(SIGTERM), on_termination};
    return loop_watch(&worker->process.loop, &worker->termination, EPOLLIN);
}

int worker_main(uint32_t slot, int supervisor_fd, int board_fd)
{
    struct worker worker = {0};
    struct process *process = &worker.process;
    retirement_init(&worker);
    if (!process_start(process, slot, supervisor_fd, board_fd, orders_take, on_supervisor_gone) ||
        !watch_termination(&worker))
        return 1;
    mailbox_init(&worker.keeper, &process->loop, orders_take_from_keeper, orders_keeper_gone);
    incidents_open(process);
    struct stall_sweep sweep;
    stall_sweep_init(&sweep, &process->loop);
    while (!retirement_is_complete(&worker)) {
        if (worker.gives_up)
            return 1;
        loop_turn(&process->loop);
        process->slot->turn_ns = process->loop.now_ns;
        if (process->settings != NULL)
            stall_sweep_within(&sweep, process->settings->stall_sweep_ns);
    }
    return 0;
}
