/* A worker's share of each pool: the server connections that it holds, and its clients that wait for one. */
#pragma once
#include "connect/connect.h"
#include "state/catalog.h"
#include "state/state.h"

struct application;
struct server;
struct waiter_handlers;

enum wait_kind {
    WAIT_NONE,
    WAIT_SERVER,
    WAIT_TURN,             /* for its application's turn */
    WAIT_PIN,              /* for a pin permit */
    WAIT_STARTUP_RESPONSE, /* for the keeper to say whether it remembers a start-up response */
    WAIT_STANDBY           /* for one to catch up */
};

/* A client's place in one of its pool's queues. */
struct waiter {
    struct link link;
    uint64_t since_ns;
    uint64_t turn_ns;                /* when it was given the turn that it has yet to use, or 0 */
    uint64_t last_lease;             /* the connection that served it last */
    const struct state *state;       /* what it will want of a server; NULL if any will do */
    struct application *application; /* NULL if it is no client */
    const struct waiter_handlers *handlers;
    enum wait_kind kind;
};

/* Except in `troubled`, which may do so, the waiter has been taken off its queue. No handler may free a pool.
 */
struct waiter_handlers {
    void (*served)(struct waiter *waiter, struct server *server);
    void (*refused)(struct waiter *waiter, struct bytes error); /* the body of an ErrorResponse */
    void (*troubled)(struct waiter *waiter);                    /* the pool's backend cannot be reached */
    void (*pin_granted)(struct waiter *waiter);
    void (*startup_answered)(struct waiter *waiter);
    void (*standby_moved)(struct waiter *waiter);
    void (*called)(struct waiter *waiter); /* it has a turn, or is to ask anew */
};

struct pools {
    struct process *process;
    struct connector *connector;
    struct mailbox *keeper;
    struct table by_key;
    struct link all;
    struct table applications;
    struct holders_memory *holders; /* see holders.c */
    uint64_t turn_serial;           /* of the last grant */
    uint32_t connections;           /* in any state, lent ones too */
    bool leaving;                   /* the worker has no client left and will exit: keep nothing */

    /* For positions.c. */
    struct buffer positions;
    struct link standby_waiters;
    struct timer standby_timer;
};

struct pool {
    struct pools *pools;
    struct table_node node;
    struct link link;
    struct herd_pool_key key; /* its backend_id is 0 while no backend serves its database */
    struct herd_pool_entry *entry;
    struct pool_rules rules;
    uint64_t route; /* a hash of the backends that may serve its database */
    bool rerouted;  /* the present settings have changed `route`, so its clients choose again */

    /* What has been learned of its database. */
    struct catalog catalog;
    bool lacks_set_config; /* its role may not use these two */
    bool lacks_plpgsql;
    bool reads_sequences; /* some client has called currval() or lastval() */
    bool has_cached_sequences;
    bool notices_marks;              /* some client could have told another's mark from none */
    uint64_t sequence_debt_until_ns; /* these two are for pool_can_afford() */
    uint64_t process_debt_until_ns;
    bool code_reads_sequences;         /* stored code has asked for a value from an earlier transaction */
    uint64_t sharing_refused_until_ns; /* the notifier could not listen, so listeners are pinned */

    /* For reads on standbys. */
    struct writes_cell *writes;
    uint64_t defined_ns; /* `catalog` has followed the DDL up to then */
    uint64_t avoided_until_ns;
    bool has_other_defaults;

    struct link servers;
    struct link idle;      /* most recently used first */
    struct link waiters;   /* for a server, oldest first */
    struct link unsettled; /* and `kept`: resting servers, oldest first */
    struct link kept;
    uint32_t unsettled_count;
    uint64_t settling_debt_until_ns; /* a leaky bucket of the settling that waiters have made necessary */
    uint64_t full_until_ns;          /* the keeper has said that it cannot grow */
    struct herd_full full;           /* and why */
    uint32_t opening;
    struct buffer trouble; /* the body of the last login's error, while the backend is unreachable */
    uint64_t trouble_ns;
    struct timer tidy; /* for idle and old connections, and for the end of an unused pool */
    uint64_t keep_until_ns;

    uint32_t demanded; /* what the keeper believes that this worker wants */
    uint64_t demanded_since_ns;
    struct task demand_task;
    struct timer demand_timer;
    struct herd_recall recall;

    struct link applications;
    struct link turn_queues; /* the applications that have waiters */
    uint32_t application_count;
    bool is_divided;
    uint64_t ask_if_divided_ns; /* no sooner */

    struct link pin_waiters;
    struct herd_pins pins;

    struct link startup_waiters;
    struct link startup_responses;
    struct parameters *defaults; /* as the newest known connection reported them at login */
    uint64_t defaults_ns;
};

struct pool *pools_find(struct pools *pools, const struct herd_pool_key *key);

/* Count a client in or out. A pool without clients or connections is freed after a while. */
void pool_join(struct pool *pool);
void pool_part(struct pool *pool);

/* Have the pool's idle connections looked over no later than this. */
void pool_tidy_by(struct pool *pool, uint64_t deadline_ns);

/* Work that no client of the pool is known to need is done only while it is rare. These count one more if so.
 */
bool pool_can_afford_sequence_work(struct pool *pool);
bool pool_can_afford_process(struct pool *pool);

/* Free it no sooner than this from now, even if it is unused. */
void pool_keep_for(struct pool *pool, uint64_t duration_ns);

static inline struct loop *pool_loop(const struct pool *pool)
{
    return &pool->pools->process->loop;
}

static inline uint64_t pool_now(const struct pool *pool)
{
    return pool_loop(pool)->now_ns;
}

/* Whether this worker has one that has logged in. */
static inline bool pool_has_connection(const struct pool *pool)
{
    return pool->entry->servers > pool->opening;
}

static inline bool pool_is_unused(const struct pool *pool)
{
    return pool->entry->clients == 0 && list_is_empty(&pool->servers);
}

static inline bool pool_is_full(const struct pool *pool)
{
    return pool->entry->servers >= pool->rules.settings.size || pool_now(pool) < pool->full_until_ns;
}

static inline bool pool_is_troubled(const struct pool *pool)
{
    return pool->key.backend_id == 0 || buffer_size(&pool->trouble) > 0;
}

static inline bool pool_is_open(const struct pool *pool)
{
    return pool->rules.routed && !pool->rules.paused &&
           !pool->pools->process->settings->testing.exhaust_pools;
}
