/* Which connections end: the old, the idle, the surplus and the badly placed. */
#include "keeper/ledger/policy.h"

/* PostgreSQL waits this long for a database's other sessions to go. */
static const uint64_t EVICTED_STAYS_COLD_NS = 5 * SECOND;

static const uint64_t IN_USE_WITHIN_NS = 100 * MILLISECOND;

void lease_close(struct lease *lease, enum closing_manner manner)
{
    const struct ledger *ledger = lease->account->ledger;
    lease_move(lease, LEASE_CLOSING, NULL);
    ledger->host->close(ledger->context, lease, manner);
}

void lease_retire(struct lease *lease)
{
    if (lease->state == LEASE_STOCKED)
        lease_close(lease, CLOSE_IDLE);
    else if (lease->share != NULL && !lease->must_close)
        share_order(lease->share, HERD_LEASE_RETIRE, BODY_OF(lease->terms), (struct bytes){0});
    lease->must_close = true;
}

static uint64_t end_of_life(const struct lease *lease)
{
    if (lease->must_close || !pool_rules_keep(&lease->account->rules, lease->terms.opened_ns))
        return 0;
    return lease->terms.expires_ns != 0 ? lease->terms.expires_ns : NEVER;
}

static uint64_t end_of_idleness(const struct lease *lease)
{
    int64_t timeout_ns = lease->account->rules.settings.server_idle_timeout_ns;
    return timeout_ns > 0 ? lease->terms.idle_since_ns + (uint64_t)timeout_ns : NEVER;
}

uint64_t stock_deadline(const struct lease *lease)
{
    return least(end_of_life(lease), end_of_idleness(lease));
}

static void sweep_stock(struct account *account)
{
    uint64_t now_ns = account->ledger->now_ns;
    account->sweep_ns = NEVER;
    LIST_EACH (link, &account->stock) {
        struct lease *lease = CONTAINER_OF(link, struct lease, in_stock);
        bool needed = account_active(account) <= account->rules.settings.min_size;
        uint64_t deadline_ns =
            needed && end_of_idleness(lease) <= now_ns ? end_of_life(lease) : stock_deadline(lease);
        if (deadline_ns <= now_ns)
            lease_close(lease, CLOSE_IDLE);
        else
            account->sweep_ns = least(account->sweep_ns, deadline_ns);
    }
}

void close_unwanted_stock(struct account *account)
{
    if (account->ledger->now_ns >= account->sweep_ns)
        sweep_stock(account);
    while (!list_is_empty(&account->stock)) {
        struct lease *coldest = CONTAINER_OF(account->stock.previous, struct lease, in_stock);
        if (account_active(account) <= account_size(account) && ceilings_excess(account) == 0 &&
            !bequeath_budget(coldest)) {
            account_revisit(account, account->sweep_ns);
            return;
        }
        lease_close(coldest, CLOSE_IDLE);
    }
    account->sweep_ns = NEVER;
}

static struct lease *longest_borrowed(const struct account *account)
{
    struct lease *longest = NULL;
    LIST_EACH (link, &account->leases) {
        struct lease *lease = CONTAINER_OF(link, struct lease, in_account);
        bool borrowed = lease->state == LEASE_HELD && lease->home != NULL && !lease->must_close;
        if (borrowed && (longest == NULL || lease->granted_ns < longest->granted_ns))
            longest = lease;
    }
    return longest;
}

/* Relaying costs two more processes' wake-ups for each query, so a lasting loan is worth a login. */
void rehome_borrowed_lease(struct account *account)
{
    uint64_t now_ns = account->ledger->now_ns;
    if (now_ns >= account->rehome_ns) {
        struct lease *lease = longest_borrowed(account);
        account->rehome_ns = lease != NULL ? lease->granted_ns + REHOME_AFTER_NS : NEVER;
        if (lease != NULL && now_ns >= account->rehome_ns) {
            struct sighting seen = share_observe(lease->share);
            if (seen.idle_servers > 0 && time_since(now_ns, seen.last_used_ns) > IN_USE_WITHIN_NS)
                recall_at_least(lease->share, seen.idle_servers, 0);
            else
                lease_retire(lease);
            account->rehome_ns = now_ns + REHOME_AFTER_NS;
        }
    }
    account_revisit(account, account->rehome_ns);
}

static bool has_clients(const struct account *account)
{
    LIST_EACH (link, &account->shares) {
        if (share_observe(CONTAINER_OF(link, struct share, in_account)).clients > 0)
            return true;
    }
    return account->sums.wanted > 0;
}

void evict_clientless_pools(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->all_accounts) {
        struct account *account = CONTAINER_OF(link, struct account, in_ledger);
        if (has_clients(account))
            continue;
        account->warm_ns = greatest(account->warm_ns, ledger->now_ns + EVICTED_STAYS_COLD_NS);
        account_unsettle(account);
        LIST_EACH (lease_link, &account->leases) {
            struct lease *lease = CONTAINER_OF(lease_link, struct lease, in_account);
            if (lease->state != LEASE_OPENING)
                lease_retire(lease);
        }
    }
}
