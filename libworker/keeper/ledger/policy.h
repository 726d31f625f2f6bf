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
void tell_if_full(struct share *share);
void withdraw_recalls(struct account *account);
void check_on_holders(struct account *account);

/* When to look again at a wait that has lasted this long. */
uint64_t next_review(const struct ledger *ledger, uint64_t wait_ns);

/* transfer_limit.c: how many hand-overs a pool can afford. */
void transfer_limit_review(struct account *account);
void transfer_limit_charge(struct account *account);

/* How much longer than otherwise a worker that has leases must wait for one of another's. */
uint64_t transfer_limit_patience(const struct account *account);

/* ceilings.c: the limits that a pool shares with others. */

/* The narrowest that has no room for the pool now, or NULL. */
struct ceiling *ceiling_in_the_way(const struct account *account);

/* Whether it must make do with the connections that it has. */
bool is_full(const struct account *account);

/* How many connections it can count on having. */
uint32_t account_capacity(const struct account *account);
uint32_t ceilings_excess(const struct account *account);

/* One of its connections has ended. */
void ceilings_have_room(struct account *account);
void ceiling_ask_for_more(const struct ledger *ledger, struct ceiling *ceiling);

/* Say that the pool would open a connection but for this ceiling; NULL if it is not so. */
void set_needy(struct account *account, struct ceiling *short_of);
uint64_t time_in_need(const struct account *account);

/* The supervisor has been asked for more, so no other pool need give anything up. */
bool awaits_allowance(const struct account *account);

/* It may have its share, and all of that in long transactions. */
bool is_stuck(const struct account *account);

/* The pool for which room was made; or the first of those that are stuck or have the fewest connections. */
struct account *neediest(const struct ceiling *ceiling);

/* seats.c: the books of applications. */
struct seat *seat_find(const struct share *share, const char *name);

/* `name` is padded with zeros. */
struct seat *seat_obtain(struct share *share, const char *name);
void seat_set_turns(struct seat *seat, uint32_t held, uint32_t wanted);
void seat_free(struct seat *seat);
void seats_reread_rules(struct account *account);

/* parties.c: read the board, group the seats into parties, and divide the pool among those. */
void review_parties(struct account *account);

/* turns.c: which application's client may use a server. */
void take_turns_report(struct share *share, const struct herd_turns *report);
void consider_dividing(struct share *share);
void confirm_division(struct share *share);
void settle_turns(struct account *account);

/* shortage.c: moving budget between the pools under a ceiling. */

/* Returns true if another pool has a better claim to a stocked lease's budget. The caller then closes it. */
bool bequeath_budget(const struct lease *lease);
void seek_budget(struct account *account);

/* A relayed lease that stays this long with one borrower is moved or recalled; one a pool in as long. */
#define REHOME_AFTER_NS SECOND

/* After a wait this long, the workers that are waited for are checked on; and again at this interval. */
#define LONG_WAIT_NS SECOND

/* Room is kept for an application or a pool that has used a server this lately. */
#define ACTIVE_WITHIN_NS (3 * SECOND)
