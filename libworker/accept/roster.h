/* Who waits for a connection, and how many clients each worker has: the operations on `herd_accept_shared`.
 * Slot 0 is the keeper's, so 0 stands for "no worker". */
#pragma once
#include <signal.h>

#include "pgherd/accept_plugin.h"
#include "shared/process.h"

enum {
    TICKET_RESTING = 1,    /* it can be summoned, but is not given a share of the clients */
    ROSTER_SIGNAL = SIGURG /* ignored by default, so one that reaches the wrong process does no harm */
};

struct roster {
    struct pgherd_worker self;
    struct process *process;
    struct herd_accept_shared *shared;
};

void roster_init(struct roster *roster, struct process *process);

static inline const struct roster *roster_of(const struct pgherd_worker *self)
{
    return CONTAINER_OF(self, struct roster, self);
}

uint32_t roster_slot_limit(const struct roster *roster);

/* These are sequentially consistent: of two workers that each write and then read, one sees the other. */
uint64_t roster_ticket(const struct roster *roster, uint32_t slot);
void roster_set_ticket(const struct roster *roster, uint32_t slot, uint64_t since_ns);
void roster_set_clients(const struct roster *roster, uint32_t slot, uint32_t clients);
uint32_t roster_token(const struct roster *roster);
bool roster_move_token(const struct roster *roster, uint32_t from, uint32_t to);

uint32_t roster_total_clients(const struct roster *roster);
uint32_t roster_count_waiters(const struct roster *roster);

/* These pick among the other workers that hold a ticket. */
uint32_t roster_oldest_waiter(const struct roster *roster);
uint32_t roster_newest_waiter(const struct roster *roster);

/* The waiter with the fewest clients, if clients are to be spread and it has clearly fewer than the caller.
 */
uint32_t roster_lighter_waiter(const struct roster *roster);

/* Have a worker look at the roster again. */
void roster_wake(const struct roster *roster, uint32_t slot);

/* Have a worker try every listening socket. */
void roster_summon(const struct roster *roster, uint32_t slot);
bool roster_take_summons(const struct roster *roster);

/* Tell the supervisor if spare workers are short, unless it has been told already. */
void roster_report_few_spares(const struct roster *roster);
