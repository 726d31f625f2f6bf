/* `herd`: every spare worker waits on the sockets. All wake, and one wins. */
#include "accept/strategy.h"

static enum pgherd_wait herd_wait(const struct pgherd_worker *self)
{
    (void)self;
    return PGHERD_WAIT_PLAIN;
}

const struct pgherd_accept_strategy strategy_herd = {.version = PGHERD_ACCEPT_VERSION, .wait = herd_wait};
