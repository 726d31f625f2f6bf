/* The ledger with a host that only calls back into a test. cffi reads this without its preprocessor lines. */
#pragma once
#include <stddef.h>

#include "pgherd/leases.h"

enum {
    HARNESS_HOLDERS = 64,
    HARNESS_CLOSE = 1, /* types of effect, beside the orders of pgherd/leases.h */
    HARNESS_CHECK_ON = 2,
    HARNESS_ASK = 3
};

struct harness_rules {
    int64_t size;
    int64_t min_size;
    int64_t max_pinned;
    int64_t idle_timeout_ns;
    uint64_t reconnect_before_ns;
    int paused;
    uint32_t user_max_servers;
};

struct harness_view {
    uint32_t clients;
    uint32_t idle_servers;
    uint64_t last_used_ns;
    uint64_t waiting_since_ns;
    uint64_t quick_transactions;
    uint64_t slow_transactions;
};

typedef void harness_effect(int holder, int type, const void *body, size_t size);
typedef void harness_observer(int holder, const struct herd_pool_key *key, struct harness_view *view);

struct harness;

struct harness *harness_create(uint64_t first_id, harness_effect *effect, harness_observer *observer);

/* Ends every holder and lease first. Returns how many accounts, shares and leases were left over. */
int harness_destroy(struct harness *harness);

void harness_set_time(struct harness *harness, uint64_t now_ns);
void harness_configure(struct harness *harness, struct harness_rules rules, int backend_limit, int wake_all,
                       int one_client_workers);
void harness_allow(struct harness *harness, uint32_t limit, uint32_t kept);
void harness_join(struct harness *harness, int holder, int may_hold_leases);
void harness_listed(struct harness *harness);
void harness_died(struct harness *harness, int holder);
void harness_request(struct harness *harness, int holder, int type, const void *body);
void harness_spoiled(struct harness *harness, uint64_t id);
void harness_ended(struct harness *harness, uint64_t id);
uint64_t harness_settle(struct harness *harness);
uint64_t harness_wakeups(struct harness *harness, int empty);

/* Counts everything afresh. Returns what disagrees with the ledger's own totals, or "". */
const char *harness_audit(struct harness *harness);
