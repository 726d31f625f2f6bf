#include "worker/retirement.h"
#include "pool/pools.h"
#include "relay/activity.h"
#include "relay/clients.h"

#include <sys/socket.h>

static void retire(struct worker *worker, enum departure departure)
{
    worker->retiring = true;
    acceptor_stop(worker->acceptor);
    if (departure == DEPARTURE_DRAIN)
        authenticator_drain(worker->authenticator);
    relay_depart(&worker->relay, departure);
}

void retirement_review_idleness(struct worker *worker)
{
    struct process *process = &worker->process;
    uint64_t timeout_ns = process->settings->worker_idle_timeout_ns;
    if (timeout_ns == 0 || worker->connections > 0 || process->slot->clients_served == 0)
        return;
    uint64_t deadline = process->slot->idle_since_ns + timeout_ns;
    if (deadline <= process->loop.now_ns)
        retire(worker, DEPARTURE_MOVE);
    else
        timer_ring_by(&process->loop, &worker->idle_timer, deadline);
}

static void on_idle_timer(struct timer *timer)
{
    retirement_review_idleness(CONTAINER_OF(timer, struct worker, idle_timer));
}

void retirement_review_wear(struct worker *worker)
{
    uint64_t limit = worker->process.settings->retire_after_clients;
    if (limit == 0 || worker->process.slot->clients_served < limit || worker->worn_out || worker->retiring)
        return;
    worker->worn_out = true;
    acceptor_stop(worker->acceptor);
    mailbox_post(&worker->process.supervisor, HERD_EVENT_WORN_OUT, (struct bytes){0});
}

void retirement_take_order(struct worker *worker, const struct record *order)
{
    struct herd_retire retirement;
    record_read_body(order, &retirement, sizeof retirement);
    if (retirement.manner == HERD_RETIRE_IF_EMPTY && worker->connections > 0)
        mailbox_post(&worker->process.supervisor, HERD_EVENT_RETIRE_DECLINED, (struct bytes){0});
    else
        retire(worker, retirement.manner == HERD_RETIRE_DRAIN ? DEPARTURE_DRAIN : DEPARTURE_MOVE);
}

static void on_drain_timer(struct timer *timer)
{
    CONTAINER_OF(timer, struct worker, drain_timer)->gives_up = true;
}

void retirement_begin_orphaned(struct worker *worker)
{
    struct process *process = &worker->process;
    if (worker->acceptor == NULL) {
        worker->gives_up = true;
        return;
    }
    retire(worker, DEPARTURE_DRAIN);
    if (process->settings->drain_timeout_ns != 0 && !timer_is_running(&worker->drain_timer))
        timer_start(&process->loop, &worker->drain_timer,
                    process->loop.now_ns + process->settings->drain_timeout_ns);
}

bool retirement_is_complete(struct worker *worker)
{
    struct mailbox *supervisor = &worker->process.supervisor;
    if (!worker->retiring || worker->connections > 0 || worker->relay.assignments > 0)
        return false;
    activity_flush(&worker->relay);
    pools_leave(&worker->relay.pools);
    if (worker->relay.pools.connections > 0 || !mailbox_is_flushed(&worker->keeper) ||
        !mailbox_is_flushed(&worker->relay.subscriptions.notifier) || !mailbox_is_flushed(supervisor))
        return false;
    /* A client may be on its way here. From now on the supervisor's sends fail, and it picks another worker.
     */
    if (mailbox_is_open(supervisor) && !worker->deaf)
        shutdown(supervisor->watch.fd, SHUT_RD);
    worker->deaf = true;
    return !mailbox_is_open(supervisor);
}

void retirement_init(struct worker *worker)
{
    worker->idle_timer.expired = on_idle_timer;
    worker->drain_timer.expired = on_drain_timer;
}
