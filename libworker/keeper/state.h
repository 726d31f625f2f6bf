/* What the parts of the keeper process share. */
#pragma once
#include "keeper/ledger/ledger.h"
#include "shared/process.h"

struct keeper {
    struct process process;
    struct ledger ledger;
    struct task settle;
    struct watchdog *watchdog; /* NULL until the first settings */

    struct link members;
    uint32_t member_count;
    struct table cancels; /* cancel requests that workers have yet to answer */
    uint64_t last_ticket;
};

/* A worker, as the keeper knows it. */
struct member {
    struct link link;
    struct keeper *keeper;
    struct holder holder;
    struct mailbox mailbox;
    struct herd_worker_identity identity;

    struct timer liveness_timer;
    uint64_t seen_turn_ns;
    uint32_t ignored_nudges;
};

/* The ledger, with its clock set. It is settled at the end of this turn. */
static inline struct ledger *keeper_ledger(struct keeper *keeper)
{
    keeper->ledger.now_ns = keeper->process.loop.now_ns;
    task_schedule(&keeper->process.loop, &keeper->settle);
    return &keeper->ledger;
}

static inline struct member *member_of(struct holder *holder)
{
    return CONTAINER_OF(holder, struct member, holder);
}
