/* The steps of settling an account. Private to the ledger. */
#pragma once
#include "base/clock.h"
#include "keeper/ledger/accounts.h"

/* closing.c: which connections end. */
void lease_close(struct lease *lease, enum closing_manner manner);

/* Have it closed as soon as no client holds it. */
void lease_retire(struct lease *lease);

/* When a stocked lease may have to be closed. */
uint64_t stock_deadline(const struct lease *lease);
void close_unwanted_stock(struct account *account);
void rehome_borrowed_lease(struct account *account);
void evict_clientless_pools(struct ledger *ledger);

/* granting.c: who gets what is free. */
void serve_askers(struct account *account);
void answer_claim(struct share *share);
void keep_warm(struct account *account);
void grant_pins(struct account *account);
void note_login_failure(const struct lease *lease, uint32_t flags, struct bytes error);

/* recalls.c: who yields when nothing is free. */

/* Raise a share's recall to at least these figures. */
void recall_at_least(struct share *share, uint32_t idle, uint32_t next);
void recall_from_all(struct account *account, uint32_t next);

/* Recall connections that their holders have no use for, which is cheaper than opening more. */
void recall_cold(struct account *account);
void recall_for_askers(struct account *account);
void withdraw_recalls(struct account *account);
void check_on_holders(struct account *account);

/* When to look again at a wait that has lasted this long. */
uint64_t next_review(const struct ledger *ledger, uint64_t wait_ns);

/* transfer_limit.c: how many hand-overs a pool can afford. */
void transfer_limit_review(struct account *account);
void transfer_limit_charge(struct account *account);

/* How much longer than otherwise a worker that has leases must wait for one of another's. */
uint64_t transfer_limit_patience(const struct account *account);

/* shortage.c: sharing pool.backend_limit between pools. */
bool backend_has_room_for(const struct account *account);
uint32_t backend_excess(const struct account *account);

/* Say whether the pool would open a connection but for the backend's limit. */
void set_needy(struct account *account, bool needy);
void wake_neediest(struct backend_account *backend);

/* Returns true if another pool has a better claim to a stocked lease's budget. The caller then closes it. */
bool bequeath_budget(const struct lease *lease);
void seek_budget(struct account *account);

/* A relayed lease that stays this long with one borrower is moved or recalled; one a pool in as long. */
#define REHOME_AFTER_NS SECOND

/* After a wait this long, the workers that are waited for are checked on; and again at this interval. */
#define VIGIL_AFTER_NS SECOND
