/* An accept strategy: the next connection goes to the worker with the fewest clients. */
#include <pgherd/accept_plugin.h>

static uint32_t least_loaded(const struct pgherd_worker *self)
{
    uint32_t best = 0;
    for (uint32_t slot = 1; slot < self->slot_limit(self); slot++) {
        if (self->spare_since(self, slot) != 0 &&
            (best == 0 || self->clients(self, slot) < self->clients(self, best)))
            best = slot;
    }
    return best;
}

/* Only the holder of the token waits on the sockets. Any worker may move it to where it belongs. */
static uint32_t place_token(const struct pgherd_worker *self)
{
    for (;;) {
        uint32_t holder = self->token(self);
        uint32_t best = least_loaded(self);
        if (best == 0 || best == holder)
            return holder;
        if (self->move_token(self, holder, best)) {
            self->wake(self, best);
            self->wake(self, holder); /* so that it stops waiting */
            return best;
        }
    }
}

static enum pgherd_wait fewest_wait(const struct pgherd_worker *self)
{
    return place_token(self) == self->slot ? PGHERD_WAIT_PLAIN : PGHERD_WAIT_ASIDE;
}

static void fewest_leave(const struct pgherd_worker *self)
{
    place_token(self);
}

const struct pgherd_accept_strategy pgherd_accept_strategy = {
    .version = PGHERD_ACCEPT_VERSION,
    .wait = fewest_wait,
    .leave = fewest_leave,
};
