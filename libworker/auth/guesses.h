/* Failed passwords, counted by source and user in a table that all workers share.
 *
 * A pair may fail a few times at once, and then once a second. The wait comes before a password is checked,
 * right or wrong, since a guesser would not stay for a verdict that is slow only when it is bad. */
#pragma once
#include "pgherd/records_login.h"

struct guesses {
    uint64_t *table; /* NULL until the supervisor has sent it; nothing is counted till then */
};

/* The descriptor stays the caller's. */
void guesses_attach(struct guesses *guesses, int fd);

/* `guesser` is a hash of the pair that no client can foresee. Returns 0 if it need not wait. */
uint64_t guesses_wait_ns(const struct guesses *guesses, uint64_t guesser, uint64_t now_ns);
void guesses_count_failure(struct guesses *guesses, uint64_t guesser, uint64_t now_ns);
