#include "accept/token.h"

enum pgherd_wait token_wait(const struct pgherd_worker *self)
{
    const struct roster *roster = roster_of(self);
    for (;;) {
        uint32_t holder = roster_token(roster);
        if (holder == self->slot)
            return PGHERD_WAIT_PLAIN;
        if (roster_ticket(roster, holder) != 0)
            return PGHERD_WAIT_ASIDE;
        roster_move_token(roster, holder, self->slot);
    }
}

static void offer_to_all(const struct roster *roster)
{
    for (uint32_t slot = 1, limit = roster_slot_limit(roster); slot < limit; slot++) {
        if (slot != roster->self.slot && roster_ticket(roster, slot) != 0)
            roster_wake(roster, slot);
    }
}

bool token_pass(const struct roster *roster, token_successor *successor)
{
    uint32_t holder = roster->self.slot;
    while (roster_token(roster) == holder) {
        uint32_t next = successor(roster);
        if (next == 0)
            return false;
        if (roster->process->settings->accept.wake_all) {
            if (roster_move_token(roster, holder, 0))
                offer_to_all(roster);
            return true;
        }
        if (!roster_move_token(roster, holder, next))
            return true;
        if (roster_ticket(roster, next) != 0) {
            roster_wake(roster, next);
            return true;
        }
        holder = next; /* it has just left, perhaps without seeing the token */
    }
    return true;
}
