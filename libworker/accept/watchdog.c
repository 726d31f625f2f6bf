#include "accept/watchdog.h"

#include <poll.h>
#include <stdlib.h>

#include "accept/listeners.h"
#include "accept/refusal.h"
#include "accept/roster.h"
#include "base/clock.h"

/* It looks on a timer, because waiting on the sockets would wake the keeper for every connection. A queue is
 * stuck when two looks running find it waiting, so a stall is met within three ticks. */
#define TICK_NS (30 * MILLISECOND)
/* Where no worker is ever full, only one that has stopped can leave a queue standing, and looking is most of
 * what an idle keeper costs. */
#define SLOW_TICK_NS (120 * MILLISECOND)

enum {
    MAX_SUMMONED = 64, /* at one tick */
    SUMMONED_GROWTH = 8
};

struct watchdog {
    struct process *process;
    struct roster roster;
    struct listeners listeners;
    struct refusals refusals;
    struct timer tick;
    struct pollfd *probes; /* one for each listener */
    uint64_t accepted;     /* by all workers, at the last tick that found a queue */
    uint32_t to_summon;    /* grows while a stall lasts, since those summoned may be stuck too */
    bool stopped;
};

static bool at_max_clients(const struct watchdog *watchdog)
{
    uint32_t max_clients = watchdog->process->settings->accept.max_clients;
    return max_clients != 0 && roster_total_clients(&watchdog->roster) >= max_clients;
}

/* The roster also counts a place that a worker has claimed for the very connection that is waiting. */
static bool every_place_is_taken(const struct watchdog *watchdog)
{
    if (!at_max_clients(watchdog))
        return false;
    uint32_t seated = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(&watchdog->roster); slot < limit; slot++) {
        uint32_t with_claim = watchdog->roster.shared->clients[slot]; /* 0 for a worker that has died */
        seated += (uint32_t)size_min(with_claim, board_slot(watchdog->process->board, slot)->clients);
    }
    return seated >= watchdog->process->settings->accept.max_clients;
}

/* While a worker may yet be started, or is starting, clients wait for it. */
static bool must_refuse(const struct watchdog *watchdog)
{
    const struct herd_accept_settings *settings = &watchdog->process->settings->accept;
    if (!settings->refuse_when_full)
        return false;
    if (every_place_is_taken(watchdog))
        return true;
    if (settings->clients_per_worker == 0 || roster_newest_waiter(&watchdog->roster) != 0)
        return false;
    uint32_t full = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(&watchdog->roster); slot < limit; slot++)
        full += board_slot(watchdog->process->board, slot)->state == HERD_WORKER_FULL;
    return full >= settings->max_workers;
}

/* Full workers refer their own sockets, so members need no watching. */
static void watch_to_refuse(struct watchdog *watchdog, uint32_t events)
{
    for (size_t i = 0; i < watchdog->listeners.count; i++) {
        if (watchdog->listeners.items[i]->role != HERD_LISTENER_MEMBER)
            listener_watch(watchdog->listeners.items[i], events);
    }
}

static void on_listener(struct listener *listener)
{
    struct watchdog *watchdog = CONTAINER_OF(listener->set, struct watchdog, listeners);
    int fd = -1;
    struct herd_peer peer;
    if (!must_refuse(watchdog)) {
        watch_to_refuse(watchdog, 0);
        return;
    }
    enum accept_result result = listener_accept(listener, &fd, &peer);
    if (result == ACCEPT_TAKEN)
        refusals_add(&watchdog->refusals, fd, &peer);
    else if (result == ACCEPT_STARVED)
        watch_to_refuse(watchdog, 0);
}

static uint64_t total_accepted(const struct watchdog *watchdog)
{
    uint64_t accepted = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(&watchdog->roster); slot < limit; slot++)
        accepted += board_slot(watchdog->process->board, slot)->accept.accepted;
    return accepted;
}

/* Without its ticket a worker is passed over. If it is alive, it puts up a new one when it next runs. */
static void withdraw_ticket(struct watchdog *watchdog, uint32_t slot)
{
    if (slot != 0 && roster_ticket(&watchdog->roster, slot) != 0) {
        roster_set_ticket(&watchdog->roster, slot, 0);
        roster_wake(&watchdog->roster, slot);
    }
}

static void summon_workers(struct watchdog *watchdog)
{
    struct roster *roster = &watchdog->roster;
    for (uint32_t count = 0; count < watchdog->to_summon; count++) {
        uint32_t slot = roster_newest_waiter(roster);
        if (slot == 0)
            break;
        roster_set_ticket(roster, slot, 0);
        roster_summon(roster, slot);
    }
    watchdog->to_summon = (uint32_t)size_min((size_t)watchdog->to_summon * SUMMONED_GROWTH, MAX_SUMMONED);
}

/* Workers that stopped at listen.max_clients are not told when another's client leaves. */
static void recall_crowded_workers(struct watchdog *watchdog)
{
    struct roster *roster = &watchdog->roster;
    if (!__atomic_load_n(&roster->shared->crowded, __ATOMIC_SEQ_CST) || at_max_clients(watchdog))
        return;
    __atomic_store_n(&roster->shared->crowded, 0, __ATOMIC_SEQ_CST);
    uint32_t recalled = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++) {
        if (roster_ticket(roster, slot) != 0 ||
            board_slot(watchdog->process->board, slot)->state != HERD_WORKER_SPARE)
            continue;
        if (recalled++ == MAX_SUMMONED) {
            __atomic_store_n(&roster->shared->crowded, 1, __ATOMIC_SEQ_CST);
            return;
        }
        roster_wake(roster, slot);
    }
}

/* Note which queues hold connections, and return whether any does. */
static bool probe_queues(struct watchdog *watchdog)
{
    struct listeners *listeners = &watchdog->listeners;
    for (size_t i = 0; i < listeners->count; i++)
        watchdog->probes[i] = (struct pollfd){.fd = listeners->items[i]->watch.fd, .events = POLLIN};
    int ready = poll(watchdog->probes, listeners->count, 0);
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = listeners->items[i];
        listener->ready_streak = (watchdog->probes[i].revents & POLLIN) != 0 ? listener->ready_streak + 1 : 0;
    }
    return ready > 0;
}

static void tend_queues(struct watchdog *watchdog)
{
    uint64_t accepted = total_accepted(watchdog);
    bool moving = accepted != watchdog->accepted;
    watchdog->accepted = accepted;
    if (moving)
        watchdog->to_summon = 1;

    bool refusing = must_refuse(watchdog);
    bool has_room = !at_max_clients(watchdog) && roster_newest_waiter(&watchdog->roster) != 0;
    if (!has_room && !refusing)
        return;
    bool stalled = false;
    bool stranded = false;
    for (size_t i = 0; i < watchdog->listeners.count; i++) {
        const struct listener *listener = watchdog->listeners.items[i];
        if (listener->ready_streak < 2)
            continue;
        if (listener->role == HERD_LISTENER_MEMBER)
            listener_refer(listener);
        /* Progress elsewhere says nothing of a socket that only one worker, or none, watches. */
        if (listener->role == HERD_LISTENER_SHARED)
            stalled = !moving;
        else
            stranded = true;
    }
    if (has_room && (stalled || stranded)) {
        if (stalled)
            withdraw_ticket(watchdog, roster_token(&watchdog->roster));
        summon_workers(watchdog);
    }
}

static void on_tick(struct timer *timer)
{
    struct watchdog *watchdog = CONTAINER_OF(timer, struct watchdog, tick);
    recall_crowded_workers(watchdog);
    watch_to_refuse(watchdog, must_refuse(watchdog) ? EPOLLIN : 0);
    bool has_queue = probe_queues(watchdog);
    if (has_queue) {
        tend_queues(watchdog);
        roster_report_few_spares(&watchdog->roster);
    } else {
        watchdog->to_summon = 1;
    }
    bool is_calm = !has_queue && watchdog->process->settings->accept.clients_per_worker == 0 &&
                   !at_max_clients(watchdog);
    timer_start(&watchdog->process->loop, timer,
                watchdog->process->loop.now_ns + (is_calm ? SLOW_TICK_NS : TICK_NS));
}

struct watchdog *watchdog_create(struct process *process, accepted_cancel_handler *cancel, void *context)
{
    struct watchdog *watchdog = memory_zeroed(sizeof *watchdog);
    watchdog->process = process;
    watchdog->tick.expired = on_tick;
    watchdog->to_summon = 1;
    roster_init(&watchdog->roster, process);
    listeners_init(&watchdog->listeners, &process->loop, on_listener);
    refusals_init(&watchdog->refusals, process, cancel, context);
    /* Workers may have died while there was no keeper. */
    for (uint32_t slot = 1, limit = roster_slot_limit(&watchdog->roster); slot < limit; slot++) {
        uint32_t state = board_slot(process->board, slot)->state;
        if (state == HERD_WORKER_ABSENT || state == HERD_WORKER_STARTING)
            watchdog_worker_gone(watchdog, slot);
    }
    return watchdog;
}

void watchdog_configure(struct watchdog *watchdog)
{
    refusals_configure(&watchdog->refusals);
    watch_to_refuse(watchdog, must_refuse(watchdog) ? EPOLLIN : 0);
}

void watchdog_handle(struct watchdog *watchdog, struct record *record)
{
    if (watchdog->stopped)
        return;
    struct loop *loop = &watchdog->process->loop;
    listeners_handle(&watchdog->listeners, record);
    watchdog->probes =
        memory_resize(watchdog->probes, (watchdog->listeners.count + 1) * sizeof(struct pollfd));
    if (!timer_is_running(&watchdog->tick))
        timer_start(loop, &watchdog->tick, loop->now_ns + TICK_NS);
}

void watchdog_worker_gone(struct watchdog *watchdog, uint32_t slot)
{
    struct roster *roster = &watchdog->roster;
    if (slot == 0 || slot >= HERD_ROSTER_SLOTS)
        return;
    if (roster_ticket(roster, slot) == 0 && roster->shared->clients[slot] == 0 &&
        roster_token(roster) != slot)
        return;
    roster_set_ticket(roster, slot, 0);
    roster_set_clients(roster, slot, 0);
    /* The slot may have a new worker already, which must then put its entries back. */
    roster_wake(roster, slot);
    roster_summon(roster, roster_newest_waiter(roster));
}

void watchdog_stop(struct watchdog *watchdog)
{
    watchdog->stopped = true;
    timer_stop(&watchdog->process->loop, &watchdog->tick);
    listeners_close(&watchdog->listeners);
    refusals_close(&watchdog->refusals);
}
