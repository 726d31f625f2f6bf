#include "keeper/ledger/accounts.h"

#include <stdlib.h>

#include "base/clock.h"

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

uint32_t backend_limit_of(const struct account *account)
{
    const struct ledger *ledger = account->ledger;
    uint32_t limit = ledger->limits.backend_limit;
    for (size_t at = 0; at + sizeof(uint64_t) <= buffer_size(&ledger->feeds) && limit > 1;
         at += sizeof(uint64_t))
        limit -= memcmp(buffer_data(&ledger->feeds) + at, &account->backend->id, sizeof(uint64_t)) == 0;
    return limit;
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
    list_init(&account->shares);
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
    if (account->total > 0 || account->share_count > 0)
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

static uint64_t share_hash(const struct account *account, const struct holder *holder)
{
    uintptr_t address = (uintptr_t)holder;
    return hash_bytes(&address, sizeof address, account->node.hash);
}

struct share *share_find(const struct account *account, const struct holder *holder)
{
    TABLE_EACH_MATCH (node, &account->ledger->shares, share_hash(account, holder)) {
        struct share *share = CONTAINER_OF(node, struct share, node);
        if (share->account == account && share->holder == holder)
            return share;
    }
    return NULL;
}

struct share *share_obtain(struct account *account, struct holder *holder)
{
    struct share *share = share_find(account, holder);
    if (share == NULL) {
        share = memory_zeroed(sizeof *share);
        share->holder = holder;
        share->account = account;
        list_append(&holder->shares, &share->in_holder);
        list_append(&account->shares, &share->in_account);
        table_insert(&account->ledger->shares, &share->node, share_hash(account, holder));
        account->share_count++;
    }
    share->present = true;
    return share;
}

static bool is_empty_handed(struct standing standing)
{
    return standing.wanted > 0 && standing.held == 0;
}

void share_set_standing(struct share *share, struct standing standing)
{
    struct account *account = share->account;
    struct standing before = share->standing;
    standing.recall_next = (uint32_t)least(standing.recall_next, standing.held);
    standing.recall_idle = (uint32_t)least(standing.recall_idle, standing.held - standing.recall_next);
    share->standing = standing;

    account->sums.held += standing.held - before.held;
    account->sums.wanted += standing.wanted - before.wanted;
    account->sums.recall_idle += standing.recall_idle - before.recall_idle;
    account->sums.recall_next += standing.recall_next - before.recall_next;
    account->empty_handed += (uint32_t)(is_empty_handed(standing) - is_empty_handed(before));

    set_listed(&account->donors, &share->in_donors, standing.held > standing.recall_next);
    set_listed(&account->recalled, &share->in_recalled, standing.recall_idle + standing.recall_next > 0);
    if (standing.wanted > 0) {
        heap_put(&account->askers, &share->in_askers,
                 share->since_ns + (standing.held > 0 ? HOLDER_HANDICAP_NS : 0));
    } else {
        heap_remove(&account->askers, &share->in_askers);
        account->ledger->empty_wakeups += share->offered;
        share_end_offer(share);
    }
}

void share_set_wanted(struct share *share, uint32_t wanted)
{
    struct standing standing = share->standing;
    standing.wanted = wanted;
    share_set_standing(share, standing);
}

static void share_add_held(struct share *share, int change)
{
    struct standing standing = share->standing;
    standing.held += (uint32_t)change;
    share_set_standing(share, standing);
}

void share_set_pins(struct share *share, uint32_t held, uint32_t wanted)
{
    share->account->pins_held -= share->pins_held;
    share->account->pins_held += held;
    share->pins_held = held;
    share->pins_wanted = wanted;
    set_listed(&share->account->pin_queue, &share->in_pin_queue, wanted > 0);
}

void share_end_offer(struct share *share)
{
    share->account->offers -= share->offered;
    share->offered = false;
}

void share_free_if_void(struct share *share)
{
    if (share->present || share->standing.held > 0 || share->lent > 0)
        return;
    table_remove(&share->account->ledger->shares, &share->node);
    list_remove(&share->in_holder);
    list_remove(&share->in_account);
    share->account->share_count--;
    free(share);
}

uint64_t share_wait(const struct share *share)
{
    uint64_t now_ns = share->account->ledger->now_ns;
    if (share->standing.wanted == 0)
        return 0;
    bool moving = share->standing.held > 0 && time_since(now_ns, share->heard_ns) < REPORT_LIFE_NS;
    return moving ? share->wait_ns : time_since(now_ns, share->since_ns);
}

void share_order(struct share *share, uint16_t type, struct bytes body, struct bytes tail)
{
    const struct ledger *ledger = share->account->ledger;
    ledger->host->order(ledger->context, share->holder, type, body, tail);
}

void share_order_for_pool(struct share *share, uint16_t type)
{
    struct herd_lease body = {.pool = share->account->key};
    share_order(share, type, BODY_OF(body), (struct bytes){0});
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

void lease_move(struct lease *lease, enum lease_state state, struct share *share)
{
    struct account *account = lease->account;
    account->in_state[lease->state]--;
    account->in_state[state]++;
    account->backend->closing += (uint32_t)((state == LEASE_CLOSING) - (lease->state == LEASE_CLOSING));
    lease->state = state;

    list_remove(&lease->in_stock);
    if (state == LEASE_STOCKED)
        list_prepend(&account->stock, &lease->in_stock);

    struct share *former = lease->share;
    lease->share = share;
    if (share != NULL)
        share_add_held(share, 1);
    if (former != NULL) {
        share_add_held(former, -1);
        share_free_if_void(former);
    }
}

void lease_set_home(struct lease *lease, struct share *home)
{
    struct share *former = lease->home;
    lease->home = home;
    if (home != NULL)
        home->lent++;
    if (former != NULL) {
        former->lent--;
        share_free_if_void(former);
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
