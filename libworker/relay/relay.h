/* What all of a worker's clients share. README.md in this directory follows one message through. */
#pragma once
#include "activity/rows.h"
#include "io/batch.h"
#include "notifications/subscriptions.h"
#include "pool/pool.h"

enum departure {
    DEPARTURE_NONE,
    DEPARTURE_MOVE, /* clients go to other workers as they fall idle */
    DEPARTURE_DRAIN /* clients are ended between transactions */
};

struct assignment;
struct client;

/* What the hook is told of. It is set only in a pooler for tests: see trace.h. */
enum hook_event {
    HOOK_CONNECT,
    HOOK_STATEMENT, /* it has come, and waits if the hook returns false; perhaps called again for the same one
                     */
    HOOK_SEND,      /* likewise, once it has a server */
    HOOK_TRANSACTION,
    HOOK_NOTHING_RUN,
    HOOK_AUDIT, /* the session has been probed */
    HOOK_DISCONNECT
};

/* How sockets, timers and tasks reach the two loops at the top of this directory. */
struct relay_handlers {
    void (*run_client)(struct client *client);
    void (*run_assignment)(struct assignment *assignment);
    void (*remind_client)(struct timer *reminder);
};

struct relay {
    struct relay_handlers handlers;
    bool (*hook)(struct client *client, enum hook_event event, struct bytes sql);
    struct process *process;
    struct writes *writes;
    struct pools pools;
    struct subscriptions subscriptions;
    struct io_batch batch;
    struct rows rows;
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
