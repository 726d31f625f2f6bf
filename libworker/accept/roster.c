#include "accept/roster.h"

#include <assert.h>

#include "pgherd/records_accept.h"

static_assert((int)HERD_ROSTER_SLOTS == (int)HERD_SLOTS, "the roster has a place for every slot");

uint32_t roster_slot_limit(const struct roster *roster)
{
    uint32_t used = board_slots_used(roster->process->board);
    return used < HERD_ROSTER_SLOTS ? used : HERD_ROSTER_SLOTS;
}

uint64_t roster_ticket(const struct roster *roster, uint32_t slot)
{
    return slot < HERD_ROSTER_SLOTS ? __atomic_load_n(&roster->shared->tickets_ns[slot], __ATOMIC_SEQ_CST)
                                    : 0;
}

void roster_set_ticket(const struct roster *roster, uint32_t slot, uint64_t since_ns)
{
    __atomic_store_n(&roster->shared->tickets_ns[slot], since_ns, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void roster_set_clients(const struct roster *roster, uint32_t slot, uint32_t clients)
{
    __atomic_store_n(&roster->shared->clients[slot], clients, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

uint32_t roster_token(const struct roster *roster)
{
    return __atomic_load_n(&roster->shared->token, __ATOMIC_SEQ_CST);
}

bool roster_move_token(const struct roster *roster, uint32_t from, uint32_t to)
{
    return __atomic_compare_exchange_n(&roster->shared->token, &from, to, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

uint32_t roster_total_clients(const struct roster *roster)
{
    uint32_t total = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++)
        total += roster->shared->clients[slot];
    return total;
}

uint32_t roster_count_waiters(const struct roster *roster)
{
    uint32_t count = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++)
        count += roster->shared->tickets_ns[slot] != 0;
    return count;
}

uint32_t roster_oldest_waiter(const struct roster *roster)
{
    uint32_t oldest = 0;
    uint64_t oldest_ns = UINT64_MAX;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++) {
        uint64_t since_ns = roster->shared->tickets_ns[slot];
        if (since_ns != 0 && since_ns < oldest_ns && slot != roster->self.slot) {
            oldest = slot;
            oldest_ns = since_ns;
        }
    }
    return oldest;
}

uint32_t roster_newest_waiter(const struct roster *roster)
{
    uint32_t newest = 0;
    uint64_t newest_ns = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++) {
        uint64_t since_ns = roster->shared->tickets_ns[slot];
        if (since_ns > newest_ns && slot != roster->self.slot) {
            newest = slot;
            newest_ns = since_ns;
        }
    }
    return newest;
}

uint32_t roster_lighter_waiter(const struct roster *roster)
{
    if (!roster->process->settings->accept.spread_clients)
        return 0;
    /* Without some slack, workers would change places at every connection. */
    uint32_t own = roster->shared->clients[roster->self.slot];
    uint32_t slack = 1 + own / 16;
    uint32_t fewest = own > slack ? own - slack : 0;
    uint32_t lightest = 0;
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit && fewest > 0; slot++) {
        uint32_t clients = roster->shared->clients[slot];
        if (clients < fewest && roster->shared->tickets_ns[slot] > TICKET_RESTING) {
            lightest = slot;
            fewest = clients;
        }
    }
    return lightest;
}

void roster_wake(const struct roster *roster, uint32_t slot)
{
    if (slot == 0 || slot >= roster_slot_limit(roster))
        return;
    /* If it has died, the watchdog finds another. */
    pid_t pid = (pid_t)board_slot(roster->process->board, slot)->pid;
    if (pid > 0)
        kill(pid, ROSTER_SIGNAL);
}

void roster_summon(const struct roster *roster, uint32_t slot)
{
    if (slot == 0)
        return;
    __atomic_store_n(&roster->shared->summoned[slot], 1, __ATOMIC_SEQ_CST);
    roster_wake(roster, slot);
}

bool roster_take_summons(const struct roster *roster)
{
    uint8_t *summoned = &roster->shared->summoned[roster->self.slot];
    return __atomic_load_n(summoned, __ATOMIC_SEQ_CST) != 0 &&
           __atomic_exchange_n(summoned, 0, __ATOMIC_SEQ_CST);
}

void roster_report_few_spares(const struct roster *roster)
{
    uint32_t few = roster->process->settings->accept.few_spares;
    uint32_t *reported = &roster->shared->spares_short;
    if (few == 0 || __atomic_load_n(reported, __ATOMIC_SEQ_CST) || roster_count_waiters(roster) >= few)
        return;
    if (!__atomic_exchange_n(reported, 1, __ATOMIC_SEQ_CST))
        mailbox_post_token(&roster->process->supervisor, HERD_EVENT_FEW_SPARES, 0);
}

static uint32_t plugin_slot_limit(const struct pgherd_worker *self)
{
    return roster_slot_limit(roster_of(self));
}

static uint32_t plugin_clients(const struct pgherd_worker *self, uint32_t slot)
{
    return slot < HERD_ROSTER_SLOTS ? roster_of(self)->shared->clients[slot] : 0;
}

static uint64_t plugin_spare_since(const struct pgherd_worker *self, uint32_t slot)
{
    return roster_ticket(roster_of(self), slot);
}

static void plugin_wake(const struct pgherd_worker *self, uint32_t slot)
{
    if (slot != self->slot)
        roster_wake(roster_of(self), slot);
}

static uint32_t plugin_token(const struct pgherd_worker *self)
{
    return roster_token(roster_of(self));
}

static int plugin_move_token(const struct pgherd_worker *self, uint32_t from, uint32_t to)
{
    return roster_move_token(roster_of(self), from, to);
}

void roster_init(struct roster *roster, struct process *process)
{
    *roster = (struct roster){
        .self = {board_own_index(process->board), plugin_slot_limit, plugin_clients, plugin_spare_since,
                 plugin_wake, plugin_token, plugin_move_token},
        .process = process,
        .shared = board_accept_shared(process->board),
    };
}
