/* The interface of an accept strategy. A plugin is a shared library that includes this header alone and
 * defines
 *
 *     const struct pgherd_accept_strategy pgherd_accept_strategy = {PGHERD_ACCEPT_VERSION, ...};
 *
 * Each worker loads it and calls it from its one thread; no function may block. A strategy only says who
 * waits on the listening sockets. The worker does the accepting and keeps the limits, and if connections are
 * left waiting, a watchdog has spare workers take them regardless. */
#pragma once
#include <stdint.h>

enum {
    PGHERD_ACCEPT_VERSION = 1
};

enum pgherd_wait {
    PGHERD_WAIT_ASIDE,    /* do not wait on the sockets */
    PGHERD_WAIT_PLAIN,    /* be woken by every connection */
    PGHERD_WAIT_EXCLUSIVE /* be woken by a connection unless the kernel wakes another worker for it */
};

/* The calling worker, and its view of the others. Workers are known by their slots, which start at 1.
 * Later releases add members only at the end. */
struct pgherd_worker {
    uint32_t slot;
    /* No worker has a slot at or past this. */
    uint32_t (*slot_limit)(const struct pgherd_worker *self);
    uint32_t (*clients)(const struct pgherd_worker *self, uint32_t slot);
    /* Since when a worker has been spare, in nanoseconds on CLOCK_MONOTONIC; 0 if it is not. */
    uint64_t (*spare_since)(const struct pgherd_worker *self, uint32_t slot);
    /* Have another worker call `wait` again. */
    void (*wake)(const struct pgherd_worker *self, uint32_t slot);
    /* One slot number that all workers share. Treat it as free while it names a worker that is not spare. */
    uint32_t (*token)(const struct pgherd_worker *self);
    /* Compare and swap; returns 0 if the token was not `from`. */
    int (*move_token)(const struct pgherd_worker *self, uint32_t from, uint32_t to);
};

struct pgherd_accept_strategy {
    uint32_t version; /* PGHERD_ACCEPT_VERSION */
    /* If 1, a worker that becomes full goes on waiting as it did, and `leave` is put off until a connection
     * comes for it. One that is spare again by then has cost nobody a wake-up. */
    uint32_t leaves_late;
    /* How should this spare worker wait? Asked after every change, and when it is woken. */
    enum pgherd_wait (*wait)(const struct pgherd_worker *self);
    /* Optional. It has accepted, and is still spare. Return 1 to go to the back of the line: its
     * `spare_since` becomes now, and it queues anew in the kernel. */
    int (*accepted)(const struct pgherd_worker *self);
    /* Optional. It is no longer spare, or is about to change strategy: hand on any turn that it has. */
    void (*leave)(const struct pgherd_worker *self);
};
