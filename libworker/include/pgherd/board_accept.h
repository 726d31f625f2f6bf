/* The parts of the scoreboard that accept strategies write. */
#pragma once
#include "pgherd/types.h"

/* One for the whole herd. */
struct herd_accept_shared {
    uint64_t token;
};

/* One in each slot, written by its process. */
struct herd_accept_slot {
    uint64_t accepted;
    uint64_t wakeups;
};
