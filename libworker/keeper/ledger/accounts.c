#include "keeper/ledger/accounts.h"

#include <stdlib.h>

#include "base/clock.h"
#include "keeper/ledger/host.h"

/* A worker whose queue moves reports every 10 ms. After this long without a report, the queue stands still.
 */
static const uint64_t REPORT_LIFE_NS = 25 * MILLISECOND;

/* An asker that holds leases has probably served the waiter that it last reported. */
static const uint64_t HOLDER_HANDICAP_NS = 10 * MILLISECOND;

static void set_listed(struct link *list, struct link *link, bool listed)
{
    if (!listed)
        list_remove(link);
    else if (!link_is_listed(link))
        list_append(list, link);
}

static struct backend_account *backend_obtain(struct ledger *ledger, uint64_t id)
{
    LIST_EACH (link, &ledger->backends) {
        struct backend_account *backend = CONTAINER_OF(link, struct backend_account, in_ledger);
        if (backend->id == id)
            return backend;
    }
    struct backend_account *backend = memory_zeroed(sizeof *backend);
    backend->id = id;
    list_init(&backend->accounts);
    list_init(&backend->needy);
    list_append(&ledger->backends, &backend->in_ledger);
    return backend;
}

void backend_unsettle(struct backend_account *backend)
{
    LIST_EACH (link, &backend->accounts) {
        account_unsettle(CONTAINER_OF(link, struct account, in_backend));
    }
}

struct account *account_find(const struct ledger *ledger, const struct herd_pool_key *key)
{
    TABLE_EACH_MATCH (node, &ledger->accounts, hash_bytes(key, sizeof *key, 0)) {
        struct account *account = CONTAINER_OF(node, struct account, node);
        if (memcmp(&account->key, key, sizeof *key) == 0)
            return account;
    }
    return NULL;
}

struct account *account_obtain(struct ledger *ledger, const struct herd_pool_key *key)
{
    struct account *account = account_find(ledger, key);
    if (account != NULL)
        return account;
    account = memory_zeroed(sizeof *account);
    account->ledger = ledger;
    account->key = *key;
    account->rules = ledger->host->rules(ledger->context, key);
    account->backend = backend_obtain(ledger, key->backend_id);
    account->sweep_ns = NEVER;
    account->rehome_ns = NEVER;
    list_init(&account->leases);
    list_init(&account->stock);
    list_init(&account->stakes);
    list_init(&account->donors);
    list_init(&account->recalled);
    list_init(&account->pin_queue);
    list_append(&ledger->all_accounts, &account->in_ledger);
    list_append(&account->backend->accounts, &account->in_backend);
    table_insert(&ledger->accounts, &account->node, hash_bytes(key, sizeof *key, 0));
    account_unsettle(account);
    return account;
}

bool account_free_if_empty(struct account *account)
{
    if (account->total > 0 || account->stake_count > 0)
        return false;
    struct ledger *ledger = account->ledger;
    ledger->host->account_freed(ledger->context, account);
    table_remove(&ledger->accounts, &account->node);
    heap_remove(&ledger->agenda, &account->in_agenda);
    heap_release(&account->askers);
    list_remove(&account->in_unsettled);
    list_remove(&account->in_needy);
    if (account->backend->heir == account)
        account->backend->heir = NULL;
    list_remove(&account->in_ledger);
    list_remove(&account->in_backend);
    if (list_is_empty(&account->backend->accounts)) {
        list_remove(&account->backend->in_ledger);
        free(account->backend);
    }
    free(account);
    return true;
}

void account_unsettle(struct account *account)
{
    set_listed(&account->ledger->unsettled, &account->in_unsettled, true);
}

static uint64_t stake_hash(const struct account *account, const struct holder *holder)
{
    uintptr_t address = (uintptr_t)holder;
    return hash_bytes(&address, sizeof address, account->node.hash);
}

struct stake *stake_find(const struct account *account, const struct holder *holder)
{
    TABLE_EACH_MATCH (node, &account->ledger->stakes, stake_hash(account, holder)) {
        struct stake *stake = CONTAINER_OF(node, struct stake, node);
        if (stake->account == account && stake->holder == holder)
            return stake;
    }
    return NULL;
}

struct stake *stake_obtain(struct account *account, struct holder *holder)
{
    struct stake *stake = stake_find(account, holder);
    if (stake == NULL) {
        stake = memory_zeroed(sizeof *stake);
        stake->holder = holder;
        stake->account = account;
        list_append(&holder->stakes, &stake->in_holder);
        list_append(&account->stakes, &stake->in_account);
        table_insert(&account->ledger->stakes, &stake->node, stake_hash(account, holder));
        account->stake_count++;
    }
    stake->present = true;
    return stake;
}

static bool is_empty_handed(struct standing standing)
{
    return standing.wanted > 0 && standing.held == 0;
}

void stake_set_standing(struct stake *stake, struct standing standing)
{
    struct account *account = stake->account;
    struct standing before = stake->standing;
    standing.recall_next = (uint32_t)least(standing.recall_next, standing.held);
    standing.recall_idle = (uint32_t)least(standing.recall_idle, standing.held - standing.recall_next);
    stake->standing = standing;

    account->sums.held += standing.held - before.held;
    account->sums.wanted += standing.wanted - before.wanted;
    account->sums.recall_idle += standing.recall_idle - before.recall_idle;
    account->sums.recall_next += standing.recall_next - before.recall_next;
    account->empty_handed += (uint32_t)(is_empty_handed(standing) - is_empty_handed(before));

    set_listed(&account->donors, &stake->in_donors, standing.held > standing.recall_next);
    set_listed(&account->recalled, &stake->in_recalled, standing.recall_idle + standing.recall_next > 0);
    if (standing.wanted > 0) {
        heap_put(&account->askers, &stake->in_askers,
                 stake->since_ns + (standing.held > 0 ? HOLDER_HANDICAP_NS : 0));
    } else {
        heap_remove(&account->askers, &stake->in_askers);
        account->ledger->empty_wakeups += stake->offered;
        stake_end_offer(stake);
    }
}

void stake_set_wanted(struct stake *stake, uint32_t wanted)
{
    struct standing standing = stake->standing;
    standing.wanted = wanted;
    stake_set_standing(stake, standing);
}

static void stake_add_held(struct stake *stake, int change)
{
    struct standing standing = stake->standing;
    standing.held += (uint32_t)change;
    stake_set_standing(stake, standing);
}

void stake_set_pins(struct stake *stake, uint32_t held, uint32_t wanted)
{
    stake->account->pins_held -= stake->pins_held;
    stake->account->pins_held += held;
    stake->pins_held = held;
    stake->pins_wanted = wanted;
    set_listed(&stake->account->pin_queue, &stake->in_pin_queue, wanted > 0);
}

void stake_end_offer(struct stake *stake)
{
    stake->account->offers -= stake->offered;
    stake->offered = false;
}

void stake_free_if_void(struct stake *stake)
{
    if (stake->present || stake->standing.held > 0 || stake->lent > 0)
        return;
    table_remove(&stake->account->ledger->stakes, &stake->node);
    list_remove(&stake->in_holder);
    list_remove(&stake->in_account);
    stake->account->stake_count--;
    free(stake);
}

uint64_t stake_wait(const struct stake *stake)
{
    uint64_t now_ns = stake->account->ledger->now_ns;
    if (stake->standing.wanted == 0)
        return 0;
    bool moving = stake->standing.held > 0 && time_since(now_ns, stake->heard_ns) < REPORT_LIFE_NS;
    return moving ? stake->wait_ns : time_since(now_ns, stake->since_ns);
}

void stake_order(struct stake *stake, uint16_t type, struct bytes body, struct bytes tail)
{
    const struct ledger *ledger = stake->account->ledger;
    ledger->host->order(ledger->context, stake->holder, type, body, tail);
}

void stake_order_for_pool(struct stake *stake, uint16_t type)
{
    struct herd_lease body = {.pool = stake->account->key};
    stake_order(stake, type, BODY_OF(body), (struct bytes){0});
}

struct lease *lease_find(const struct ledger *ledger, uint64_t id)
{
    TABLE_EACH_MATCH (node, &ledger->leases, hash_bytes(&id, sizeof id, 0)) {
        struct lease *lease = CONTAINER_OF(node, struct lease, node);
        if (lease->terms.id == id)
            return lease;
    }
    return NULL;
}

struct lease *lease_create(struct account *account, uint64_t id)
{
    struct lease *lease = memory_zeroed(sizeof *lease);
    lease->account = account;
    lease->terms.pool = account->key;
    lease->terms.id = id;
    list_append(&account->leases, &lease->in_account);
    table_insert(&account->ledger->leases, &lease->node, hash_bytes(&id, sizeof id, 0));
    account->in_state[LEASE_UNCLAIMED]++;
    account->total++;
    account->backend->total++;
    return lease;
}

void lease_move(struct lease *lease, enum lease_state state, struct stake *stake)
{
    struct account *account = lease->account;
    account->in_state[lease->state]--;
    account->in_state[state]++;
    account->backend->closing += (uint32_t)((state == LEASE_CLOSING) - (lease->state == LEASE_CLOSING));
    lease->state = state;

    list_remove(&lease->in_stock);
    if (state == LEASE_STOCKED)
        list_prepend(&account->stock, &lease->in_stock);

    struct stake *former = lease->stake;
    lease->stake = stake;
    if (stake != NULL)
        stake_add_held(stake, 1);
    if (former != NULL) {
        stake_add_held(former, -1);
        stake_free_if_void(former);
    }
}

void lease_set_home(struct lease *lease, struct stake *home)
{
    struct stake *former = lease->home;
    lease->home = home;
    if (home != NULL)
        home->lent++;
    if (former != NULL) {
        former->lent--;
        stake_free_if_void(former);
    }
}

void lease_free(struct lease *lease)
{
    struct account *account = lease->account;
    lease_move(lease, LEASE_UNCLAIMED, NULL);
    lease_set_home(lease, NULL);
    account->in_state[LEASE_UNCLAIMED]--;
    account->total--;
    account->backend->total--;
    list_remove(&lease->in_account);
    table_remove(&account->ledger->leases, &lease->node);
    free(lease);
}
