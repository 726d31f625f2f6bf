/* All of a worker's clients. README.md in this directory follows one message through. */
#pragma once
#include "io/bundle.h"
#include "pool/pool.h"

enum departure {
    DEPARTURE_NONE,
    DEPARTURE_MOVE, /* clients go to other workers as they fall idle */
    DEPARTURE_DRAIN /* clients are ended between transactions */
};

struct relay {
    struct process *process;
    struct pools pools;
    struct bundle bundle;
    void (*connection_closed)(struct relay *relay); /* once for each that was admitted or adopted */
    struct link clients;
    struct table by_pid;
    struct link spare_assignments;
    struct link tunnels;
    struct link asked_cancels;  /* those that the keeper is looking for an owner of */
    uint32_t assignments;       /* in use */
    uint32_t pins_logged;       /* enum herd_pin */
    uint64_t serial;            /* for tickets; never 0 */
    uint64_t shedding_until_ns; /* when `asked_to_move` lapses */
    enum departure departure;
};

void relay_init(struct relay *relay, struct process *process, struct gate *gate, struct mailbox *keeper,
                void (*connection_closed)(struct relay *));
void relay_configure(struct relay *relay);
void relay_depart(struct relay *relay, enum departure departure);

/* NULL if it is not here. */
struct client *relay_find(struct relay *relay, uint64_t client_id);
