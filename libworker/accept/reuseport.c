/* `reuseport`: the supervisor steers each TCP connection to one worker's own socket, which that worker always
 * watches. What is left to share is unix sockets, and the connections that fall to a full worker. */
#include "accept/strategy.h"

static enum pgherd_wait reuseport_wait(const struct pgherd_worker *self)
{
    (void)self;
    return PGHERD_WAIT_EXCLUSIVE;
}

const struct pgherd_accept_strategy strategy_reuseport = {.version = PGHERD_ACCEPT_VERSION,
                                                          .wait = reuseport_wait};
