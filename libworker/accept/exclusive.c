/* `exclusive`: every spare worker waits with EPOLLEXCLUSIVE, and the kernel wakes one. */
#include "accept/roster.h"
#include "accept/strategy.h"

static enum pgherd_wait exclusive_wait(const struct pgherd_worker *self)
{
    (void)self;
    return PGHERD_WAIT_EXCLUSIVE;
}

/* The kernel wakes the first sleeper in its line, and would go on picking the same one. */
static int exclusive_accepted(const struct pgherd_worker *self)
{
    return roster_lighter_waiter(roster_of(self)) != 0;
}

const struct pgherd_accept_strategy strategy_exclusive = {
    .version = PGHERD_ACCEPT_VERSION,
    .wait = exclusive_wait,
    .accepted = exclusive_accepted,
};
