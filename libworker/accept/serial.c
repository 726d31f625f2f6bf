/* `serial`: one worker waits, and after each connection hands the token to the one that has waited longest.
 */
#include "accept/strategy.h"
#include "accept/token.h"

static int serial_accepted(const struct pgherd_worker *self)
{
    return token_pass(roster_of(self), roster_oldest_waiter);
}

static void serial_leave(const struct pgherd_worker *self)
{
    token_pass(roster_of(self), roster_oldest_waiter);
}

const struct pgherd_accept_strategy strategy_serial = {
    .version = PGHERD_ACCEPT_VERSION,
    .wait = token_wait,
    .accepted = serial_accepted,
    .leave = serial_leave,
};
