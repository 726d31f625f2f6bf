/* What the ledger asks of the process around it. None of these may call the ledger. */
#pragma once
#include "base/buffer.h"
#include "base/snapshot.h"
#include "pgherd/board.h"
#include "pgherd/leases.h"

struct account;
struct holder;
struct lease;
struct share;

/* Counts of finished transactions. A slow one has taken 4 ms or more. */
struct pace {
    uint64_t quick;
    uint64_t slow;
};

/* A holder's own figures for a pool, which may be a moment old. */
struct sighting {
    uint32_t clients;
    uint32_t idle_servers;
    uint64_t last_used_ns;
    uint64_t waiting_since_ns;
    struct pace pace;
    bool known;
    uint32_t kept_servers; /* of the idle, those that it gives up only when the pool is full */
};

/* A holder's applications, in place on the board. Those whose `pool` is this one are a share's. */
struct application_list {
    const struct herd_application_entry *entries;
    uint32_t count;
    uint32_t pool;
};

enum closing_manner {
    CLOSE_IDLE,      /* from the stock: the server expects a message */
    CLOSE_ABANDONED, /* its holder has closed its descriptor, and nothing is running */
    CLOSE_BUSY       /* a statement may be running */
};

struct ledger_host {
    struct pool_rules (*rules)(void *context, const struct herd_pool_key *key);

    /* Zeros if nothing is known. */
    struct sighting (*observe)(void *context, struct share *share);

    void (*order)(void *context, struct holder *holder, uint16_t type, struct bytes body, struct bytes tail);

    /* Send GRANT_BUDGET if the lease is opening, or else GRANT_SERVER. */
    void (*grant)(void *context, struct lease *lease, const struct herd_lease *terms);

    /* Call ledger_lease_ended() once the server has closed its end. */
    void (*close)(void *context, struct lease *lease, enum closing_manner manner);

    /* Others have long been waiting for this worker: see whether it still runs. */
    void (*check_on)(void *context, struct holder *holder);

    void (*account_settled)(void *context, struct account *account);
    void (*account_freed)(void *context, struct account *account);

    struct application_rules (*application_rules)(void *context, const char *name);
    struct application_list (*applications)(void *context, struct share *share);

    /* A pool needs more connections than the supervisor has allowed on this backend. */
    void (*allowance_reached)(void *context, uint64_t backend_id);
};
