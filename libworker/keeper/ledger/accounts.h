/* What the ledger knows, and the few functions that change it and keep its totals and lists in step.
 * Those outside this directory may read these structs, and write only the fields marked as the host's. */
#pragma once
#include "base/buffer.h"
#include "base/heap.h"
#include "base/list.h"
#include "base/snapshot.h"
#include "base/table.h"
#include "io/mailbox.h"
#include "keeper/ledger/fairness.h"
#include "keeper/ledger/host.h"
#include "pgherd/leases.h"

#define NEVER UINT64_MAX

/* A worker. The host allocates it. */
struct holder {
    struct link shares;
    bool awaited; /* it may have leases that it has not declared */
};

/* The figures of a share that its account sums. */
struct standing {
    uint32_t held;        /* leases, those on their way to it included */
    uint32_t wanted;      /* a share that wants any is an asker */
    uint32_t recall_idle; /* the recall that stands; together never more than `held` */
    uint32_t recall_next;
};

/* One holder's part in one pool. */
struct share {
    struct table_node node;
    struct holder *holder;
    struct account *account;
    struct link in_holder;
    struct link in_account;
    struct link in_donors;
    struct link in_recalled;
    struct link in_pin_queue;
    struct heap_node in_askers;

    struct standing standing;
    uint32_t lent; /* relayed leases of which it is the home */
    bool present;  /* it has not said that it has forgotten the pool */
    bool can_open; /* it has sent a demand, so it has what a login needs */
    bool offered;  /* it has not answered an offer yet */

    uint64_t since_ns;      /* when its longest waiter began to wait; estimated between demands */
    uint64_t heard_ns;      /* when `wait_ns` was true */
    uint64_t wait_ns;       /* of its longest waiter */
    uint64_t calm_until_ns; /* it has just won or lost a lease, and its waits do not show that yet */
    uint64_t told_full_ns;  /* when it last heard that the pool is full */
    uint64_t last_grant;    /* the account's count of grants at its last one, or 0 */

    uint32_t pins_held;
    uint32_t pins_wanted;
    uint64_t pins_granted;

    struct link seats;
    bool told_divided;
    bool asks_if_divided;
    uint32_t unconfirmed; /* DIVIDED orders that it has yet to answer */

    uint32_t board_hint; /* the host's */
};

/* One application's part in one share. */
struct seat {
    struct table_node node;
    struct share *share;
    struct link in_share;
    struct link in_asking;
    struct link in_cap;
    char name[HERD_NAME_SIZE];
    struct application_rules rules;
    struct cap *cap;     /* NULL if it has no max_servers */
    struct party *party; /* NULL until its account is next reviewed */
    uint64_t party_id;

    uint32_t held; /* turns */
    uint32_t wanted;
    uint32_t granting; /* in the present settling */
    uint64_t since_ns;
    uint64_t serial; /* of its last grant */

    struct herd_application_entry seen; /* with its server time up to `seen_ns` */
    uint64_t seen_ns;
    struct usage usage;
};

/* The max_servers of the applications that one table of the settings matches, in all pools. */
struct cap {
    struct table_node node; /* its hash is the id of those rules */
    struct link asking;     /* seats */
    uint32_t seats;
    uint32_t held;
};

/* How one pool is shared among applications. */
struct turns {
    struct link asking; /* seats */
    uint32_t seat_count;
    struct party *parties;
    struct division division;
    bool is_divided;
    bool owes_answer;      /* to a share that asks if it is */
    uint64_t contended_ns; /* when it last had no room to spare */
    uint64_t reviewed_ns;
    uint64_t review_ns;
};

/* An account's place under a ceiling. */
struct membership {
    struct link link;
    struct account *account;
    struct ceiling *ceiling;
};

enum lease_state {
    LEASE_UNCLAIMED, /* new, or declared so far only by its home */
    LEASE_OPENING,   /* its holder has the budget, and has not logged in yet */
    LEASE_HELD,
    LEASE_STOCKED, /* idle, with the keeper */
    LEASE_CLOSING, /* given up, but the server has not closed its end */
    LEASE_STATES
};

struct lease {
    struct table_node node;
    struct account *account;
    struct link in_account;
    struct link in_stock;
    enum lease_state state;
    struct share *share; /* while opening or held */
    struct share *home;  /* while relayed, unless the home has died */
    bool must_close;     /* it is never granted again */
    uint64_t granted_ns;
    struct herd_lease terms; /* of its flags, only TLS and RELAYED are kept */
    void *attachment;        /* the host's */
};

struct transfer_limit {
    bool applies;  /* most of the last sample's transactions were quick */
    uint64_t debt; /* transactions that must finish to pay for past hand-overs */
    struct pace sampled;
    uint64_t sampled_ns;
    uint64_t count_ns; /* when transactions are next counted */
};

/* One pool. */
struct account {
    struct table_node node;
    struct ledger *ledger;
    struct membership memberships[HERD_CEILING_KINDS];
    struct ceiling *short_of; /* while it is needy */
    struct link in_ledger;
    struct link in_needy;
    struct link in_unsettled;
    struct heap_node in_agenda;
    struct herd_pool_key key;
    struct pool_rules rules;

    struct link leases;
    struct link stock; /* the last to be returned comes first */
    uint32_t total;
    uint32_t in_state[LEASE_STATES];
    bool uses_tls;

    struct link shares;
    struct link donors;   /* shares with a lease under no `next` recall, in the order that they became so */
    struct link recalled; /* shares with any recall */
    struct heap askers;
    struct standing sums;
    uint32_t share_count;
    uint32_t empty_handed; /* askers that hold nothing */
    uint32_t offers;       /* unanswered */

    struct link pin_queue;
    uint64_t pins_held;

    bool recalling;    /* recalls were made for askers, to be withdrawn when there are none */
    uint32_t promised; /* recalled connections that were seen idle, and so should come at once */
    uint32_t failures; /* logins in a row */
    uint64_t failed_ns;
    uint64_t promised_until_ns;
    uint64_t grants;
    uint64_t cold_recalls_until_ns; /* a leaky bucket */
    uint64_t needy_since_ns;
    struct transfer_limit transfer_limit;
    struct turns turns;
    uint32_t load; /* servers in use or wanted, as of its ceiling's last census */

    /* When things are next allowed or due. */
    uint64_t open_ns;
    uint64_t warm_ns;
    uint64_t sweep_ns;
    uint64_t rehome_ns;
    uint64_t liveness_check_ns;
    uint64_t tell_full_ns;
    uint64_t due_ns; /* the earliest that a step of the present settling has asked for */

    void *attachment; /* the host's */
};

/* A limit on the connections of several pools together. */
struct ceiling {
    struct table_node node;
    struct link in_ledger;
    struct herd_ceiling_key key;
    uint32_t limit; /* none is opened past it; 0 for no limit */
    uint32_t kept;  /* those past it are closed; likewise */
    bool is_allowance;
    bool may_rise; /* the server has more room, and the supervisor can be asked for it */

    struct link members;
    struct link needy;         /* pools that would open a connection but for this limit */
    struct account *recipient; /* the needy pool for which a connection has been closed */
    uint32_t total;
    uint32_t closing;
    bool blocks_warming;
    uint64_t search_ns; /* when other pools may next be searched for a connection to give up */
    uint64_t ask_ns;    /* likewise, for asking the supervisor */
    uint64_t census_ns;
};

struct ledger_limits {
    uint32_t backend_limit; /* 0: none */
    bool wake_all;
    bool one_client_workers;
};

struct ledger {
    const struct ledger_host *host;
    void *context; /* the host's */
    struct ledger_limits limits;
    struct buffer feeds;      /* a backend's id for each listening connection */
    struct buffer allowances; /* of struct herd_allowance */
    uint64_t now_ns;          /* the host's: set it before any call */

    struct table accounts;
    struct table shares;
    struct table leases;
    struct link all_accounts;
    struct table ceilings;
    struct link all_ceilings;
    struct table seats;
    struct table caps;
    uint64_t turn_serial;
    struct link unsettled;
    struct heap agenda; /* accounts, by when they must be settled again */

    bool listed;      /* every worker that may hold a lease is known */
    uint32_t awaited; /* holders */
    uint64_t next_id;
    uint64_t open_ns; /* no connection is opened earlier */
    uint64_t evict_ns;
    uint64_t evict_until_ns;

    uint64_t wakeups; /* counters, which the host may take and zero */
    uint64_t empty_wakeups;
};

static inline uint64_t time_since(uint64_t now_ns, uint64_t then_ns)
{
    return now_ns > then_ns ? now_ns - then_ns : 0;
}

static inline uint64_t least(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static inline uint64_t greatest(uint64_t one, uint64_t other)
{
    return one > other ? one : other;
}

static inline uint32_t surplus(uint64_t amount, uint64_t needed)
{
    return (uint32_t)least(amount > needed ? amount - needed : 0, UINT32_MAX);
}

struct account *account_find(const struct ledger *ledger, const struct herd_pool_key *key);
struct account *account_obtain(struct ledger *ledger, const struct herd_pool_key *key);

/* Frees the account if it has neither leases nor shares. */
bool account_free_if_empty(struct account *account);

/* Have the account settled before the ledger next rests. */
void account_unsettle(struct account *account);
void ceiling_unsettle(struct ceiling *ceiling);

/* While it is being settled: have it settled again at this time. */
static inline void account_revisit(struct account *account, uint64_t when_ns)
{
    account->due_ns = least(account->due_ns, when_ns);
}

/* Work its limits out anew, from the settings and the supervisor's allowances. */
void ceiling_review(struct ledger *ledger, struct ceiling *ceiling);

static inline struct account *member_account(struct link *link)
{
    return CONTAINER_OF(link, struct membership, link)->account;
}

/* Leases that are not on their way out. */
static inline uint32_t account_active(const struct account *account)
{
    return account->total - account->in_state[LEASE_CLOSING];
}

static inline uint32_t account_connections(const struct account *account)
{
    return account->in_state[LEASE_HELD] + account->in_state[LEASE_STOCKED];
}

static inline uint64_t account_size(const struct account *account)
{
    return account->rules.settings.size > 0 ? (uint64_t)account->rules.settings.size : UINT32_MAX;
}

/* The asker whose turn it is, or NULL. */
static inline struct share *account_first_asker(const struct account *account)
{
    struct heap_node *node = heap_first(&account->askers);
    return node != NULL ? CONTAINER_OF(node, struct share, in_askers) : NULL;
}

struct share *share_find(const struct account *account, const struct holder *holder);
struct share *share_obtain(struct account *account, struct holder *holder);

/* Also call it after changing `since_ns`. */
void share_set_standing(struct share *share, struct standing standing);
void share_set_wanted(struct share *share, uint32_t wanted);
void share_set_pins(struct share *share, uint32_t held, uint32_t wanted);
void share_end_offer(struct share *share);

/* Frees the share if its holder has left and no lease refers to it. */
void share_free_if_void(struct share *share);

/* How long its longest waiter has waited, as far as can be told. */
uint64_t share_wait(const struct share *share);

void share_order(struct share *share, uint16_t type, struct bytes body, struct bytes tail);

/* An order whose body is a herd_lease with nothing but the pool. */
void share_order_for_pool(struct share *share, uint16_t type);

struct lease *lease_find(const struct ledger *ledger, uint64_t id);
struct lease *lease_create(struct account *account, uint64_t id);

/* `share` is NULL unless the lease is to be opening or held. */
void lease_move(struct lease *lease, enum lease_state state, struct share *share);
void lease_set_home(struct lease *lease, struct share *home);
void lease_free(struct lease *lease);

static inline struct sighting share_observe(struct share *share)
{
    const struct ledger *ledger = share->account->ledger;
    return ledger->host->observe(ledger->context, share);
}
