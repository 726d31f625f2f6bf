/* All of a worker's clients. README.md in this directory follows one message through. */
#pragma once
#include "io/bundle.h"
#include "pool/pool.h"

enum departure {
    DEPARTURE_NONE,
    DEPARTURE_MOVE, /* clients go to other workers as they fall idle */
    DEPARTURE_DRAIN /* clients are ended between transactions */
};

struct sessions {
    struct process *process;
    struct pools pools;
    struct bundle bundle;
    void (*connection_closed)(struct sessions *sessions); /* once for each that was admitted or adopted */
    struct link clients;
    struct table by_pid;
    struct link spare_exchanges;
    struct link tunnels;
    struct link asked_cancels;  /* those that the keeper is looking for an owner of */
    uint32_t exchanges;         /* in use */
    uint32_t pins_logged;       /* enum herd_pin */
    uint64_t serial;            /* for batches and statements; never 0 */
    uint64_t shedding_until_ns; /* when `asked_to_move` lapses */
    enum departure departure;
};

void sessions_init(struct sessions *sessions, struct process *process, struct gate *gate,
                   struct mailbox *keeper, void (*connection_closed)(struct sessions *));
void sessions_configure(struct sessions *sessions);
void sessions_depart(struct sessions *sessions, enum departure departure);

/* NULL if it is not here. */
struct client *sessions_find(struct sessions *sessions, uint64_t client_id);
