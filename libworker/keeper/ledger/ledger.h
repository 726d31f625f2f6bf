/* The ledger: who holds which lease, who wants one, and what follows. It does no I/O and reads no clock.
 *
 * The host tells it what has happened, and then calls ledger_settle(), which makes the decisions. Pool keys
 * must be terminated. A message about a lease that its sender does not hold is ignored. */
#pragma once
#include "keeper/ledger/accounts.h"

/* Lease ids count up from `first_id`. No connection is opened before `open_ns`. */
void ledger_init(struct ledger *ledger, const struct ledger_host *host, void *context, uint64_t first_id,
                 uint64_t open_ns);

void ledger_set_limits(struct ledger *ledger, struct ledger_limits limits);

/* The notifier's connections count toward their backends' limits: an array of those backends' ids. */
void ledger_set_feeds(struct ledger *ledger, struct bytes backend_ids);

/* An array of struct herd_allowance. */
void ledger_set_allowances(struct ledger *ledger, struct bytes allowances);
void ledger_reread_rules(struct ledger *ledger);

/* Act on all that has happened. Returns when to call it again if nothing else happens, or NEVER. */
uint64_t ledger_settle(struct ledger *ledger);

enum holder_past {
    HOLDER_IS_NEW,
    HOLDER_MAY_HOLD_LEASES /* nothing is granted until it has declared them or died */
};

void ledger_holder_joined(struct ledger *ledger, struct holder *holder, enum holder_past past);
void ledger_holders_listed(struct ledger *ledger);
void ledger_holder_declared(struct ledger *ledger, struct holder *holder);

/* The holder may be freed afterwards. */
void ledger_holder_died(struct ledger *ledger, struct holder *holder);

/* One for each request of pgherd/leases.h. Those that return a lease return NULL if the message was ignored.
 */
void ledger_demand(struct ledger *ledger, struct holder *holder, const struct herd_demand *demand);
void ledger_claim(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key);
void ledger_opened(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms);
struct lease *ledger_return(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms);
void ledger_closed(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms,
                   struct bytes error);
struct lease *ledger_holding(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms);
void ledger_reclaim(struct ledger *ledger, struct holder *holder, uint64_t id);
void ledger_leave(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key);
void ledger_pins(struct ledger *ledger, struct holder *holder, const struct herd_pins *pins);
void ledger_turns(struct ledger *ledger, struct holder *holder, const struct herd_turns *turns);
void ledger_crowded(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key);
void ledger_metering(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key);
void ledger_evict(struct ledger *ledger);

/* Count a lease that an earlier keeper was closing; then call ledger_lease_lingers(). NULL if it is known. */
struct lease *ledger_inherit(struct ledger *ledger, const struct herd_lease *terms);
void ledger_lease_lingers(struct lease *lease);

/* The lease with this id, if it is opening or held by `holder`. */
struct lease *ledger_lease_of(const struct ledger *ledger, const struct holder *holder, uint64_t id);

/* A stocked connection has died or cannot be handed on. */
void ledger_lease_spoiled(struct lease *lease);

/* The server has closed its end of a closing lease, which is freed. */
void ledger_lease_ended(struct lease *lease);
