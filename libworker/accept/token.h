/* The turn to wait on the listening sockets, for the strategies that let one worker wait at a time.
 *
 * The token is advice, not a lock. It is free while the slot that it names has no ticket, so a worker gives
 * it up merely by withdrawing its ticket, and the watchdog takes it from a dead or stopped holder the same
 * way. A joiner writes its ticket and then reads the holder's; a leaver clears its ticket and then reads the
 * others'. One of them must see the other, so the token is never left lying while a worker waits. */
#pragma once
#include "accept/roster.h"

typedef uint32_t token_successor(const struct roster *roster);

/* Take the token if it is free, and wait on the sockets only with it. */
enum pgherd_wait token_wait(const struct pgherd_worker *self);

/* If the caller holds the token, hand it to the worker that `successor` picks, or offer it to all.
 * Returns false if there was nobody to have it. */
bool token_pass(const struct roster *roster, token_successor *successor);
