/* `lifo`: one worker waits, and once full hands the token to the one that became spare last. A few workers
 * stay hot, with their caches and their server connections, and the rest sleep.
 *
 * The token is handed on only when the next connection comes. Until then it is free for any worker that falls
 * idle, the holder included, and that one is the most recently idle of all. */
#include "accept/strategy.h"
#include "accept/token.h"

/* A worker with no client limit is never full, and would keep the token for ever. */
static int lifo_accepted(const struct pgherd_worker *self)
{
    token_pass(roster_of(self), roster_lighter_waiter);
    return 0;
}

static void lifo_leave(const struct pgherd_worker *self)
{
    token_pass(roster_of(self), roster_newest_waiter);
}

const struct pgherd_accept_strategy strategy_lifo = {
    .version = PGHERD_ACCEPT_VERSION,
    .leaves_late = 1,
    .wait = token_wait,
    .accepted = lifo_accepted,
    .leave = lifo_leave,
};
