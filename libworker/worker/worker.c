#include "worker/worker.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "accept/acceptor.h"
#include "base/log.h"
#include "pool/leases.h"
#include "session/cancel.h"
#include "session/greeting.h"
#include "session/moving.h"
#include "session/trace.h"
#include "session/tunnel.h"

struct worker {
    struct process process;
    struct mailbox keeper;
    struct sessions sessions;
    struct acceptor *acceptor; /* NULL until the first settings have come, like the gate and the sessions */
    struct gate *gate;
    struct watch termination; /* a signalfd: the fork server's word that the supervisor is gone */
    struct timer idle_timer;
    struct timer drain_timer;
    uint32_t connections;
    bool worn_out;
    bool retiring;
    bool deaf; /* it has shut the supervisor's orders out, and exits once those on their way are handled */
    bool gives_up;
};

static void retire(struct worker *worker, enum departure departure)
{
    worker->retiring = true;
    acceptor_stop(worker->acceptor);
    if (departure == DEPARTURE_DRAIN)
        gate_drain(worker->gate);
    sessions_depart(&worker->sessions, departure);
}

static void review_idleness(struct worker *worker)
{
    struct process *process = &worker->process;
    uint64_t timeout_ns = process->settings->worker_idle_timeout_ns;
    if (timeout_ns == 0 || worker->connections > 0 || process->slot->clients_served == 0)
        return;
    uint64_t deadline = process->slot->idle_since_ns + timeout_ns;
    if (deadline <= process->loop.now_ns)
        retire(worker, DEPARTURE_MOVE);
    else if (!timer_is_running(&worker->idle_timer) || deadline < worker->idle_timer.deadline_ns)
        timer_start(&process->loop, &worker->idle_timer, deadline);
}

static void on_idle_timer(struct timer *timer)
{
    review_idleness(CONTAINER_OF(timer, struct worker, idle_timer));
}

static void review_wear(struct worker *worker)
{
    uint64_t limit = worker->process.settings->retire_after_clients;
    if (limit == 0 || worker->process.slot->clients_served < limit || worker->worn_out || worker->retiring)
        return;
    worker->worn_out = true;
    acceptor_stop(worker->acceptor);
    mailbox_post(&worker->process.supervisor, HERD_EVENT_WORN_OUT, (struct bytes){0});
}

static void on_connection_closed(struct sessions *sessions)
{
    struct worker *worker = CONTAINER_OF(sessions, struct worker, sessions);
    worker->connections--;
    acceptor_client_left(worker->acceptor);
    review_idleness(worker);
}

static void on_accepted(void *context, int fd, const struct herd_peer *peer)
{
    struct worker *worker = context;
    worker->connections++;
    worker->process.slot->clients_served++;
    review_wear(worker);
    gate_enter(worker->gate, fd, peer);
}

static void on_admitted(void *context, struct admission *admission)
{
    struct worker *worker = context;
    if (admission->kind == ADMIT_POOLED)
        greeting_admit(&worker->sessions, admission);
    else
        tunnel_admit(&worker->sessions, admission);
}

static void on_cancel_requested(void *context, struct stream *stream, const struct herd_cancel *cancel)
{
    cancel_from_client(&((struct worker *)context)->sessions, stream, cancel);
}

static void on_turned_away(void *context)
{
    on_connection_closed(&((struct worker *)context)->sessions);
}

static void take_settings(struct worker *worker, struct record *order)
{
    static const struct gate_handlers handlers = {on_admitted, on_cancel_requested, on_turned_away};
    struct process *process = &worker->process;
    if (!process_take_settings(process, order))
        return;
    if (worker->acceptor == NULL) {
        worker->gate = gate_create(process, &handlers, worker);
        sessions_init(&worker->sessions, process, worker->gate, &worker->keeper, on_connection_closed);
        worker->acceptor = acceptor_create(process, on_accepted, worker);
    }
    gate_configure(worker->gate);
    sessions_configure(&worker->sessions);
    acceptor_configure(worker->acceptor);
    review_wear(worker);
    review_idleness(worker);
    process_confirm_settings(process);
}

static void on_keeper_record(struct mailbox *mailbox, struct record *record)
{
    struct worker *worker = CONTAINER_OF(mailbox, struct worker, keeper);
    if (record->type == HERD_LEASE_CANCEL_CLIENT || record->type == HERD_LEASE_CANCEL_ANSWERED)
        cancel_from_keeper(&worker->sessions, record);
    else
        leases_handle(&worker->sessions.pools, record);
}

static void on_keeper_gone(struct mailbox *mailbox)
{
    leases_keeper_lost(&CONTAINER_OF(mailbox, struct worker, keeper)->sessions.pools);
}

static void take_keeper(struct worker *worker, struct record *order)
{
    mailbox_close(&worker->keeper);
    on_keeper_gone(&worker->keeper);
    int fd = record_take_fd(order, 0);
    if (fd >= 0 && mailbox_open(&worker->keeper, fd))
        leases_declare(&worker->sessions.pools);
    else
        worker->gives_up = true; /* the keeper would wait for this worker's leases for ever */
}

static void take_retire(struct worker *worker, const struct record *order)
{
    struct herd_retire retirement;
    record_read_body(order, &retirement, sizeof retirement);
    if (retirement.manner == HERD_RETIRE_IF_EMPTY && worker->connections > 0)
        mailbox_post(&worker->process.supervisor, HERD_EVENT_RETIRE_DECLINED, (struct bytes){0});
    else
        retire(worker, retirement.manner == HERD_RETIRE_DRAIN ? DEPARTURE_DRAIN : DEPARTURE_MOVE);
}

static void take_client(struct worker *worker, struct record *order)
{
    if (worker->sessions.departure == DEPARTURE_MOVE && order->fd_count > 0) {
        order->type = HERD_EVENT_CLIENT_MOVING;
        mailbox_send(&worker->process.supervisor, order);
        return;
    }
    worker->connections++;
    acceptor_client_adopted(worker->acceptor);
    moving_adopt(&worker->sessions, order);
}

static void take_warm(struct worker *worker, const struct record *order)
{
    struct herd_login_names names;
    record_read_body(order, &names, sizeof names);
    struct pool *pool = worker->retiring ? NULL : pools_choose(&worker->sessions.pools, &names);
    if (pool != NULL)
        pool_warm(pool);
}

static void take_order_about_client(struct worker *worker, uint16_t type, uint64_t client_id)
{
    struct client *client = sessions_find(&worker->sessions, client_id);
    if (client != NULL && type == HERD_ORDER_CANCEL)
        cancel_client_statement(client);
    else if (client != NULL)
        client_fail(client, "57P01", NULL, "terminating connection due to administrator command");
}

static void take_core_order(struct worker *worker, struct record *order)
{
    struct herd_token token;
    record_read_body(order, &token, sizeof token);
    switch (order->type) {
    case HERD_ORDER_PING:
        mailbox_post_token(&worker->process.supervisor, HERD_EVENT_PONG, token.value);
        break;
    case HERD_ORDER_KEEPER:
        take_keeper(worker, order);
        break;
    case HERD_ORDER_RETIRE:
        take_retire(worker, order);
        break;
    case HERD_ORDER_SHED_CLIENTS:
        moving_shed(&worker->sessions, token.value);
        break;
    case HERD_ORDER_ADOPT_CLIENT:
        take_client(worker, order);
        break;
    case HERD_ORDER_WARM:
        take_warm(worker, order);
        break;
    case HERD_ORDER_DISCONNECT:
    case HERD_ORDER_CANCEL:
        take_order_about_client(worker, order->type, token.value);
        break;
    case HERD_ORDER_VERDICT:
        trace_take_verdict(&worker->sessions, order);
        break;
    default:
        break;
    }
}

static void on_order(struct mailbox *mailbox, struct record *order)
{
    struct worker *worker = CONTAINER_OF(mailbox, struct worker, process.supervisor);
    if (order->type == HERD_ORDER_SETTINGS)
        take_settings(worker, order);
    else if (worker->acceptor == NULL)
        worker->gives_up = true; /* its first settings could not be read */
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_ACCEPT)
        acceptor_handle(worker->acceptor, order);
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_LOGIN)
        gate_handle(worker->gate, order);
    else
        take_core_order(worker, order);
}

static void on_drain_timer(struct timer *timer)
{
    CONTAINER_OF(timer, struct worker, drain_timer)->gives_up = true;
}

static void on_orphaned(struct worker *worker)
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

static void on_supervisor_gone(struct mailbox *mailbox)
{
    on_orphaned(CONTAINER_OF(mailbox, struct worker, process.supervisor));
}

static void on_termination(struct watch *watch, uint32_t events)
{
    (void)events;
    struct worker *worker = CONTAINER_OF(watch, struct worker, termination);
    loop_unwatch(&worker->process.loop, watch);
    on_orphaned(worker);
}

static bool watch_termination(struct worker *worker)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    worker->termination = (struct watch){signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), on_termination};
    return loop_watch(&worker->process.loop, &worker->termination, EPOLLIN);
}

static bool is_finished(struct worker *worker)
{
    struct mailbox *supervisor = &worker->process.supervisor;
    if (!worker->retiring || worker->connections > 0 || worker->sessions.exchanges > 0)
        return false;
    pools_leave(&worker->sessions.pools);
    if (worker->sessions.pools.connections > 0 || !mailbox_is_flushed(&worker->keeper) ||
        !mailbox_is_flushed(supervisor))
        return false;
    /* A client may be on its way here. From now on the supervisor's sends fail, and it picks another worker.
     */
    if (mailbox_is_open(supervisor) && !worker->deaf)
        shutdown(supervisor->watch.fd, SHUT_RD);
    worker->deaf = true;
    return !mailbox_is_open(supervisor);
}

int worker_main(uint32_t slot, int supervisor_fd, int board_fd)
{
    struct worker worker = {.idle_timer.expired = on_idle_timer, .drain_timer.expired = on_drain_timer};
    struct process *process = &worker.process;
    if (!process_start(process, slot, supervisor_fd, board_fd, on_order, on_supervisor_gone) ||
        !watch_termination(&worker))
        return 1;
    mailbox_init(&worker.keeper, &process->loop, on_keeper_record, on_keeper_gone);
    while (!is_finished(&worker)) {
        if (worker.gives_up)
            return 1;
        loop_turn(&process->loop);
        process->slot->turn_ns = process->loop.now_ns;
    }
    return 0;
}
