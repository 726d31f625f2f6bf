/* The keeper's life: its start, the supervisor's orders, the coming and going of workers, and its end. */
#include "keeper/keeper.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "accept/watchdog.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/signals.h"
#include "keeper/cancels.h"
#include "keeper/ledger_host.h"
#include "keeper/members.h"
#include "keeper/requests.h"
#include "keeper/sockets.h"

enum {
    RESERVED_DESCRIPTORS = 32,
    DESCRIPTORS_PER_LEASE = 2 /* its socket, and a stand-in or a cancel request */
};

/* The stock of a keeper that died was closed with it, but those backends take a moment to exit. */
static const uint64_t PREDECESSOR_GRACE_NS = 100 * MILLISECOND;

/* How long the last connections get to close, after the last worker. */
static const uint64_t LAST_CLOSE_NS = SECOND;

struct keeper_process {
    struct keeper keeper;
    struct timer agenda;
    struct timer last_close;
    struct watch termination;
    uint64_t descriptor_limit;
    bool orphaned;
};

static struct keeper_process *process_of(struct keeper *keeper)
{
    return CONTAINER_OF(keeper, struct keeper_process, keeper);
}

static void settle(struct task *task)
{
    struct keeper *keeper = CONTAINER_OF(task, struct keeper, settle);
    struct ledger *ledger = &keeper->ledger;
    struct loop *loop = &keeper->process.loop;
    ledger->now_ns = loop->now_ns;
    uint64_t due_ns = ledger_settle(ledger);
    if (due_ns == NEVER)
        timer_stop(loop, &process_of(keeper)->agenda);
    else
        timer_start(loop, &process_of(keeper)->agenda, due_ns);

    keeper->process.slot->pool_wakeups += ledger->wakeups;
    keeper->process.slot->pool_empty_wakeups += ledger->empty_wakeups;
    ledger->wakeups = 0;
    ledger->empty_wakeups = 0;
}

static void on_agenda(struct timer *timer)
{
    keeper_ledger(&CONTAINER_OF(timer, struct keeper_process, agenda)->keeper);
}

/* Descriptors are one more limit on each backend's connections, and are shared out like pool.backend_limit.
 */
static struct ledger_limits limits_of(struct keeper *keeper)
{
    const struct herd_settings *settings = keeper->process.settings;
    uint32_t spare =
        surplus(process_of(keeper)->descriptor_limit, RESERVED_DESCRIPTORS + keeper->member_count);
    uint32_t affordable =
        (uint32_t)greatest(spare / DESCRIPTORS_PER_LEASE / greatest(settings->backends.count, 1), 1);
    uint32_t allowed = settings->backend_limit != 0 ? settings->backend_limit : UINT32_MAX;
    if (affordable < least(allowed, (uint64_t)settings->pool.size))
        LOG_WARNING(
            "there are file descriptors for only %u server connections to each backend; raise `ulimit -n`",
            affordable);
    return (struct ledger_limits){.backend_limit = (uint32_t)least(allowed, affordable),
                                  .wake_all = settings->pool_wake_all != 0,
                                  .one_client_workers = settings->accept.clients_per_worker == 1};
}

static void on_request(struct mailbox *mailbox, struct record *request)
{
    request_handle(CONTAINER_OF(mailbox, struct member, mailbox), request);
}

static void on_worker_gone(struct mailbox *mailbox)
{
    struct member *member = CONTAINER_OF(mailbox, struct member, mailbox);
    struct keeper *keeper = member->keeper;
    ledger_holder_died(keeper_ledger(keeper), &member->holder);
    cancels_forget_member(member);
    if (!member->identity.off_board && !process_of(keeper)->orphaned)
        watchdog_worker_gone(keeper->watchdog, member->identity.slot);
    member_free(member);
    ledger_set_limits(&keeper->ledger, limits_of(keeper));
}

static void admit_worker(struct keeper *keeper, struct record *order)
{
    struct herd_worker_identity identity;
    record_read_body(order, &identity, sizeof identity);
    struct member *member = member_create(keeper, identity);
    mailbox_init(&member->mailbox, &keeper->process.loop, on_request, on_worker_gone);
    if (order->fd_count == 0 || !mailbox_open(&member->mailbox, record_take_fd(order, 0))) {
        LOG_ERROR(
            "the keeper has no file descriptor for another worker; raise `ulimit -n`, or lower workers.max");
        mailbox_post_token(&keeper->process.supervisor, HERD_EVENT_OUT_OF_STEP, identity.slot);
        member_free(member);
        return;
    }
    struct ledger *ledger = keeper_ledger(keeper);
    bool is_new = ledger->listed && !identity.off_board;
    ledger_holder_joined(ledger, &member->holder, is_new ? HOLDER_IS_NEW : HOLDER_MAY_HOLD_LEASES);
    ledger_set_limits(ledger, limits_of(keeper));
    if (!is_new)
        member_check_on(member);
}

static void on_refused_cancel(void *keeper, const struct herd_cancel *cancel)
{
    cancels_route(keeper, NULL, cancel);
}

static void take_settings(struct keeper *keeper, struct record *order)
{
    if (!process_take_settings(&keeper->process, order))
        return;
    ledger_set_limits(keeper_ledger(keeper), limits_of(keeper));
    ledger_reread_rules(&keeper->ledger);
    settle(&keeper->settle);
    if (keeper->watchdog == NULL)
        keeper->watchdog = watchdog_create(&keeper->process, on_refused_cancel, keeper);
    watchdog_configure(keeper->watchdog);
    keeper->process.slot->state = HERD_WORKER_FULL; /* it runs, and takes no clients */
    process_confirm_settings(&keeper->process);
}

static void on_order(struct mailbox *mailbox, struct record *order)
{
    struct keeper *keeper = CONTAINER_OF(mailbox, struct keeper, process.supervisor);
    if (order->type == HERD_ORDER_SETTINGS)
        take_settings(keeper, order);
    else if (order->type == HERD_ORDER_PING)
        mailbox_post(mailbox, HERD_EVENT_PONG, order->body);
    else if (keeper->watchdog == NULL)
        LOG_ERROR("the keeper dropped order %#x, having no settings", order->type);
    else if (order->type == HERD_ORDER_WORKER)
        admit_worker(keeper, order);
    else if (order->type == HERD_ORDER_WORKERS_LISTED)
        ledger_holders_listed(keeper_ledger(keeper));
    else if (order->type == HERD_ORDER_FEEDS)
        ledger_set_feeds(keeper_ledger(keeper), order->tail);
    else if (order->type == HERD_ORDER_ALLOWANCES)
        ledger_set_allowances(keeper_ledger(keeper), order->tail);
    else if (order->type == HERD_ORDER_LINGERING)
        socket_inherit(keeper, order);
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_ACCEPT && !process_of(keeper)->orphaned)
        watchdog_handle(keeper->watchdog, order);
}

static void become_orphan(struct keeper_process *self)
{
    if (!self->orphaned && self->keeper.watchdog != NULL)
        watchdog_stop(self->keeper.watchdog);
    self->orphaned = true;
}

static void on_supervisor_gone(struct mailbox *mailbox)
{
    become_orphan(CONTAINER_OF(mailbox, struct keeper_process, keeper.process.supervisor));
}

static void on_termination(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper_process *self = CONTAINER_OF(watch, struct keeper_process, termination);
    loop_unwatch(&self->keeper.process.loop, watch);
    become_orphan(self);
}

static void on_last_close_over(struct timer *timer)
{
    (void)timer;
}

static bool start(struct keeper_process *self, int supervisor_fd, int board_fd)
{
    struct keeper *keeper = &self->keeper;
    struct process *process = &keeper->process;
    if (!process_start(process, HERD_KEEPER_SLOT, supervisor_fd, board_fd, on_order, on_supervisor_gone))
        return false;
    list_init(&keeper->members);
    keeper->settle.run = settle;
    self->agenda.expired = on_agenda;
    self->last_close.expired = on_last_close_over;

    bool stock_was_lost = process->slot->pools_used > 0;
    ledger_init(&keeper->ledger, &keeper_ledger_host, keeper, random_u64() >> 1 | 1,
                stock_was_lost ? process->loop.now_ns + PREDECESSOR_GRACE_NS : 0);

    struct rlimit limit;
    self->descriptor_limit = getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT32_MAX;

    self->termination = (struct watch){signal_fd_for(SIGTERM), on_termination};
    if (self->termination.fd < 0) {
        LOG_ERROR("signalfd() failed: %m");
        return false;
    }
    return loop_watch(&process->loop, &self->termination, EPOLLIN);
}

int keeper_main(int supervisor_fd, int board_fd)
{
    static struct keeper_process self;
    struct keeper *keeper = &self.keeper;
    struct loop *loop = &keeper->process.loop;
    if (!start(&self, supervisor_fd, board_fd))
        return EXIT_FAILURE;
    while (!self.orphaned || keeper->member_count > 0) {
        loop_turn(loop);
        keeper->process.slot->turn_ns = loop->now_ns;
    }

    /* Close the stock politely, and cancel what killed workers have left running. */
    ledger_evict(keeper_ledger(keeper));
    timer_start(loop, &self.last_close, loop->now_ns + LAST_CLOSE_NS);
    while (keeper->ledger.leases.count > 0 && timer_is_running(&self.last_close))
        loop_turn(loop);
    return EXIT_SUCCESS;
}
