#include "accept/acceptor.h"

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "accept/listeners.h"
#include "accept/roster.h"
#include "accept/strategy.h"
#include "base/clock.h"
#include "base/log.h"

enum {
    BATCH_SIZE = 32,
    /* Learning that a queue is empty costs a system call, so take one connection a turn until it has been
     * ready this many turns running. */
    BATCH_AFTER_TURNS = 4
};

#define STARVED_PAUSE_NS (100 * MILLISECOND)
/* A summons means that those who should accept do not; the supervisor takes about this long to find out. */
#define ROUSED_NS (5 * SECOND)

struct acceptor {
    struct process *process;
    acceptor_handler *accepted;
    void *context;
    struct roster roster;
    struct listeners listeners;
    const struct pgherd_accept_strategy *strategy;
    struct watch signals;
    struct timer starved; /* runs while accepting is paused for want of descriptors */
    struct task settle_later;
    struct task close_down;
    uint64_t roused_until_ns;
    bool started;   /* it has been given a socket */
    bool waiting;   /* it has put up a ticket */
    bool lingering; /* it is full, and has put off handing its turn on */
    bool crowded;   /* it has met listen.max_clients */
    bool accepting; /* inside `accepted`; settling is put off, since the client may be gone by its end */
    bool held_back;
    bool told_to_rest;
    bool stopped;
};

static uint64_t voluntary_switches(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? (uint64_t)usage.ru_nvcsw : 0;
}

/* The losers of a herd go back to sleep inside epoll_wait(), so only the kernel can count their wake-ups.
 * `useful` of those since the worker fell idle brought it something. */
static void count_idle_wakeups(struct herd_accept_slot *counters, uint64_t useful)
{
    if (counters->idle_from_switch == 0)
        return;
    uint64_t wakeups = voluntary_switches() + 1 - counters->idle_from_switch;
    counters->idle_from_switch = 0;
    counters->empty_wakeups += wakeups > useful ? wakeups - useful : 0;
}

static void count_empty_wakeup(struct acceptor *acceptor)
{
    struct herd_accept_slot *counters = &acceptor->process->slot->accept;
    if (counters->idle_from_switch == 0)
        counters->empty_wakeups++;
    count_idle_wakeups(counters, 0);
}

static bool is_full(const struct acceptor *acceptor)
{
    uint32_t limit = acceptor->process->settings->accept.clients_per_worker;
    return limit != 0 && acceptor->process->slot->clients >= limit;
}

static bool may_accept(const struct acceptor *acceptor)
{
    return acceptor->started && !acceptor->stopped && !acceptor->held_back && !acceptor->crowded &&
           !is_full(acceptor) && !timer_is_running(&acceptor->starved);
}

static bool is_resting(const struct acceptor *acceptor)
{
    return acceptor->told_to_rest && acceptor->strategy == &strategy_exclusive &&
           acceptor->process->loop.now_ns >= acceptor->roused_until_ns;
}

static void publish_state(struct acceptor *acceptor)
{
    struct herd_slot *slot = acceptor->process->slot;
    if (acceptor->stopped)
        slot->state = HERD_WORKER_RETIRING;
    else if (!acceptor->started)
        slot->state = HERD_WORKER_STARTING;
    else
        slot->state = is_full(acceptor) ? HERD_WORKER_FULL : HERD_WORKER_SPARE;
}

static void set_clients(struct acceptor *acceptor, uint32_t clients)
{
    struct herd_slot *slot = acceptor->process->slot;
    slot->clients = clients;
    slot->idle_since_ns = clients == 0 ? acceptor->process->loop.now_ns : 0;
    roster_set_clients(&acceptor->roster, acceptor->roster.self.slot, clients);
    publish_state(acceptor);
}

static void watch_sockets(struct acceptor *acceptor, enum pgherd_wait wait)
{
    uint32_t shared = 0;
    if (wait != PGHERD_WAIT_ASIDE)
        shared = wait == PGHERD_WAIT_EXCLUSIVE ? EPOLLIN | EPOLLEXCLUSIVE : EPOLLIN;
    /* Without steering, referrals are rare enough to come with a summons. */
    bool steered = acceptor->process->settings->accept.strategy == HERD_ACCEPT_REUSEPORT;
    for (size_t i = 0; i < acceptor->listeners.count; i++) {
        struct listener *listener = acceptor->listeners.items[i];
        if (listener->role == HERD_LISTENER_MEMBER)
            listener_watch(listener, EPOLLIN | EPOLLET);
        else
            listener_watch(listener, listener->role == HERD_LISTENER_SHARED || steered ? shared : 0);
    }
}

/* The kernel may have woken this worker alone for a connection that it will not take. */
static void pass_wakeup_on(struct acceptor *acceptor, const struct listener *just_served)
{
    for (size_t i = 0; i < acceptor->listeners.count; i++) {
        const struct listener *listener = acceptor->listeners.items[i];
        if (listener != just_served && (listener->events & EPOLLEXCLUSIVE) != 0 &&
            listener_has_connection(listener)) {
            roster_summon(&acceptor->roster, roster_newest_waiter(&acceptor->roster));
            return;
        }
    }
}

static void hand_turn_on(struct acceptor *acceptor, const struct listener *just_served)
{
    acceptor->lingering = false;
    if (!acceptor->crowded)
        pass_wakeup_on(acceptor, just_served);
    if (acceptor->strategy->leave != NULL)
        acceptor->strategy->leave(&acceptor->roster.self);
}

static void stop_waiting(struct acceptor *acceptor, const struct listener *just_served)
{
    acceptor->waiting = false;
    roster_set_ticket(&acceptor->roster, acceptor->roster.self.slot, 0);
    acceptor->lingering = just_served != NULL && acceptor->strategy->leaves_late && is_full(acceptor);
    if (!acceptor->lingering)
        hand_turn_on(acceptor, just_served);
    roster_report_few_spares(&acceptor->roster);
}

/* Decide whether and how to wait for connections. Safe to call after any change. */
static void settle(struct acceptor *acceptor, const struct listener *just_served)
{
    if (acceptor->accepting)
        return;
    struct roster *roster = &acceptor->roster;
    struct herd_slot *slot = acceptor->process->slot;
    uint32_t max_clients = acceptor->process->settings->accept.max_clients;
    if (acceptor->crowded)
        acceptor->crowded = max_clients != 0 && roster_total_clients(roster) >= max_clients;
    publish_state(acceptor);

    if (may_accept(acceptor)) {
        acceptor->waiting = true;
        acceptor->lingering = false;
        bool resting = is_resting(acceptor);
        if (resting || roster_ticket(roster, roster->self.slot) <= TICKET_RESTING)
            roster_set_ticket(roster, roster->self.slot,
                              resting ? TICKET_RESTING : acceptor->process->loop.now_ns);
        watch_sockets(acceptor, resting ? PGHERD_WAIT_ASIDE : acceptor->strategy->wait(&roster->self));
    } else {
        if (acceptor->waiting)
            stop_waiting(acceptor, just_served);
        else if (acceptor->lingering)
            hand_turn_on(acceptor, NULL);
        if (!acceptor->lingering)
            watch_sockets(acceptor, PGHERD_WAIT_ASIDE);
    }
    if (acceptor->crowded)
        __atomic_store_n(&roster->shared->crowded, 1, __ATOMIC_SEQ_CST);
    if (slot->clients == 0 && slot->accept.idle_from_switch == 0 && acceptor->started && !acceptor->stopped)
        slot->accept.idle_from_switch = voluntary_switches() + 1;
}

/* Claim a place before looking at the total: of two workers that want the last one, at least one sees both.
 */
static bool claim_place(struct acceptor *acceptor)
{
    uint32_t max_clients = acceptor->process->settings->accept.max_clients;
    if (max_clients == 0)
        return true;
    roster_set_clients(&acceptor->roster, acceptor->roster.self.slot, acceptor->process->slot->clients + 1);
    acceptor->crowded = roster_total_clients(&acceptor->roster) > max_clients;
    return !acceptor->crowded;
}

static bool accept_one(struct acceptor *acceptor, struct listener *listener)
{
    struct process *process = acceptor->process;
    int fd = -1;
    struct herd_peer peer;
    enum accept_result result =
        claim_place(acceptor) ? listener_accept(listener, &fd, &peer) : ACCEPT_NOTHING;
    if (result == ACCEPT_STARVED)
        timer_start(&process->loop, &acceptor->starved, process->loop.now_ns + STARVED_PAUSE_NS);
    if (result != ACCEPT_TAKEN) {
        roster_set_clients(&acceptor->roster, acceptor->roster.self.slot, process->slot->clients);
        return false;
    }
    count_idle_wakeups(&process->slot->accept, 1);
    process->slot->accept.accepted++;
    set_clients(acceptor, process->slot->clients + 1);
    acceptor->accepting = true;
    acceptor->accepted(acceptor->context, fd, &peer);
    acceptor->accepting = false;
    return true;
}

static uint32_t accept_up_to(struct acceptor *acceptor, struct listener *listener, uint32_t limit)
{
    uint32_t taken = 0;
    while (taken < limit && may_accept(acceptor) && accept_one(acceptor, listener))
        taken++;
    return taken;
}

static void finish_wakeup(struct acceptor *acceptor, const struct listener *listener, uint32_t taken)
{
    const struct pgherd_accept_strategy *strategy = acceptor->strategy;
    struct roster *roster = &acceptor->roster;
    if (taken == 0) {
        count_empty_wakeup(acceptor);
    } else if (may_accept(acceptor) && strategy->accepted != NULL && strategy->accepted(&roster->self)) {
        roster_set_ticket(roster, roster->self.slot, clock_now_ns());
        if (listener != NULL && (listener->events & EPOLLEXCLUSIVE) != 0)
            watch_sockets(acceptor, PGHERD_WAIT_ASIDE);
    }
    settle(acceptor, taken > 0 ? listener : NULL);
}

/* A member is edge-triggered, so whatever this worker leaves in its queue must be referred. */
static uint32_t serve_member(struct acceptor *acceptor, struct listener *member)
{
    uint32_t taken = accept_up_to(acceptor, member, BATCH_SIZE);
    if ((taken == BATCH_SIZE || !may_accept(acceptor)) && listener_has_connection(member))
        listener_refer(member);
    return taken;
}

static uint32_t serve_shared(struct acceptor *acceptor, struct listener *listener)
{
    uint64_t turn = acceptor->process->loop.turns;
    listener->ready_streak = listener->ready_turn + 1 == turn ? listener->ready_streak + 1 : 0;
    listener->ready_turn = turn;
    if (listener->ready_streak < BATCH_AFTER_TURNS || roster_lighter_waiter(&acceptor->roster) != 0)
        return accept_up_to(acceptor, listener, 1);
    uint32_t taken = accept_up_to(acceptor, listener, BATCH_SIZE);
    if (taken < BATCH_SIZE)
        listener->ready_streak = 0;
    return taken;
}

static void on_listener(struct listener *listener)
{
    struct acceptor *acceptor = CONTAINER_OF(listener->set, struct acceptor, listeners);
    bool own = listener->role == HERD_LISTENER_MEMBER;
    if (acceptor->lingering && !own) {
        /* A later event of this same turn may be a client leaving. */
        task_schedule(&acceptor->process->loop, &acceptor->settle_later);
        return;
    }
    finish_wakeup(acceptor, listener,
                  own ? serve_member(acceptor, listener) : serve_shared(acceptor, listener));
}

/* Take what can be taken, and summon another worker for the rest. */
static uint32_t answer_summons(struct acceptor *acceptor)
{
    uint32_t taken = 0;
    bool more = false;
    for (size_t i = 0; i < acceptor->listeners.count; i++) {
        struct listener *listener = acceptor->listeners.items[i];
        if (listener->role == HERD_LISTENER_MEMBER)
            continue;
        taken += accept_up_to(acceptor, listener, BATCH_SIZE);
        more = more || listener_has_connection(listener);
    }
    if (taken > 0)
        acceptor->roused_until_ns = acceptor->process->loop.now_ns + ROUSED_NS;
    if (more && !acceptor->crowded)
        roster_summon(&acceptor->roster, roster_newest_waiter(&acceptor->roster));
    return taken;
}

static void on_signal(struct watch *watch, uint32_t events)
{
    (void)events;
    struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, signals);
    struct roster *roster = &acceptor->roster;
    struct signalfd_siginfo ignored;
    if (read(watch->fd, &ignored, sizeof ignored) < 0)
        return;
    /* The watchdog may have taken this worker for dead. */
    if (roster->shared->clients[roster->self.slot] != acceptor->process->slot->clients)
        roster_set_clients(roster, roster->self.slot, acceptor->process->slot->clients);
    if (!acceptor->waiting && roster_token(roster) == roster->self.slot)
        hand_turn_on(acceptor, NULL);
    finish_wakeup(acceptor, NULL, roster_take_summons(roster) ? answer_summons(acceptor) : 0);
}

static void on_starved_pause_over(struct timer *timer)
{
    settle(CONTAINER_OF(timer, struct acceptor, starved), NULL);
}

static void settle_later(struct task *task)
{
    settle(CONTAINER_OF(task, struct acceptor, settle_later), NULL);
}

static void close_down(struct task *task)
{
    struct listeners *listeners = &CONTAINER_OF(task, struct acceptor, close_down)->listeners;
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->items[i]->role == HERD_LISTENER_MEMBER && listener_has_connection(listeners->items[i]))
            listener_refer(listeners->items[i]);
    }
    listeners_close(listeners);
}

static void watch_signals(struct acceptor *acceptor)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, ROSTER_SIGNAL);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    acceptor->signals = (struct watch){signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), on_signal};
    if (acceptor->signals.fd < 0 || !loop_watch(&acceptor->process->loop, &acceptor->signals, EPOLLIN))
        LOG_ERROR("signalfd() failed: %m; this worker cannot be handed the accept token");
}

struct acceptor *acceptor_create(struct process *process, acceptor_handler *accepted, void *context)
{
    struct acceptor *acceptor = memory_zeroed(sizeof *acceptor);
    acceptor->process = process;
    acceptor->accepted = accepted;
    acceptor->context = context;
    acceptor->strategy = strategy_of(process->settings);
    acceptor->starved.expired = on_starved_pause_over;
    acceptor->settle_later.run = settle_later;
    acceptor->close_down.run = close_down;
    roster_init(&acceptor->roster, process);
    listeners_init(&acceptor->listeners, &process->loop, on_listener);
    watch_signals(acceptor);
    process->slot->accept.idle_from_switch = 0;
    roster_set_ticket(&acceptor->roster, acceptor->roster.self.slot, 0);
    set_clients(acceptor, 0);
    return acceptor;
}

void acceptor_configure(struct acceptor *acceptor)
{
    const struct pgherd_accept_strategy *strategy = strategy_of(acceptor->process->settings);
    if (strategy != acceptor->strategy && (acceptor->waiting || acceptor->lingering))
        stop_waiting(acceptor, NULL);
    acceptor->strategy = strategy;
    count_idle_wakeups(&acceptor->process->slot->accept, 1);
    settle(acceptor, NULL);
}

void acceptor_handle(struct acceptor *acceptor, struct record *record)
{
    if (acceptor->stopped)
        return;
    struct herd_token token;
    record_read_body(record, &token, sizeof token);
    if (record->type == HERD_ORDER_HOLD_BACK) {
        acceptor->held_back = token.value != 0;
    } else if (record->type == HERD_ORDER_REST) {
        acceptor->told_to_rest = token.value != 0;
    } else {
        listeners_handle(&acceptor->listeners, record);
        acceptor->started = true;
    }
    settle(acceptor, NULL);
}

void acceptor_client_adopted(struct acceptor *acceptor)
{
    count_idle_wakeups(&acceptor->process->slot->accept, 1);
    set_clients(acceptor, acceptor->process->slot->clients + 1);
    settle(acceptor, NULL);
}

void acceptor_client_left(struct acceptor *acceptor)
{
    set_clients(acceptor, acceptor->process->slot->clients - 1);
    settle(acceptor, NULL);
}

void acceptor_stop(struct acceptor *acceptor)
{
    if (acceptor->stopped)
        return;
    acceptor->stopped = true;
    count_idle_wakeups(&acceptor->process->slot->accept, 1);
    timer_stop(&acceptor->process->loop, &acceptor->starved);
    publish_state(acceptor);
    if (acceptor->waiting || acceptor->lingering)
        stop_waiting(acceptor, NULL);
    /* Our callers may be in the middle of a listener. */
    task_schedule(&acceptor->process->loop, &acceptor->close_down);
}
