/* The parts of the scoreboard that accept strategies write. */
#pragma once
#include "pgherd/types.h"

enum {
    HERD_ROSTER_SLOTS = 4096 /* HERD_SLOTS */
};

/* One for the whole herd. The arrays are by slot, and lie here rather than in the slots because they are
 * scanned for every connection. A worker writes its own elements; the watchdog clears those of one that is
 * dead or stuck, and wakes it so that a live one puts them back. */
struct herd_accept_shared {
    uint32_t token; /* the holder's slot; free while that slot has no ticket. Changed by compare-and-swap. */
    uint32_t crowded; /* a worker has stopped at listen.max_clients; cleared by the watchdog */
    uint32_t
        spares_short; /* EVENT_FEW_SPARES has been sent; cleared by the supervisor, to hear of it again */
    uint32_t padding[13];
    uint64_t tickets_ns[HERD_ROSTER_SLOTS]; /* since when it has waited for a connection; 0 if it does not */
    uint32_t clients[HERD_ROSTER_SLOTS];    /* with any connection that it is about to accept */
    uint8_t summoned[HERD_ROSTER_SLOTS];    /* set by anyone: try every socket, whatever the strategy says */
};

/* One in each slot, written by its process. */
struct herd_accept_slot {
    uint64_t accepted; /* counters */
    uint64_t empty_wakeups;
    uint64_t refused; /* with 53300, by the keeper */
    /* While it has no client: one more than its voluntary context switches when that began. Otherwise 0.
     * Those made since then are empty wake-ups that `empty_wakeups` does not include yet. */
    uint64_t idle_from_switch;
};
