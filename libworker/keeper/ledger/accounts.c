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

void ceiling_unsettle(struct ceiling *ceiling)
{
    LIST_EACH (link, &ceiling->members)
        account_unsettle(member_account(link));
}

static uint32_t limit_of_settings(const struct ledger *ledger, const struct ceiling *ceiling)
{
    const struct pool_rules *rules = &member_account(ceiling->members.next)->rules;
    if (ceiling->key.kind == HERD_CEILING_USER)
        return rules->user_max_servers;
    if (ceiling->key.kind == HERD_CEILING_DATABASE)
        return rules->database_max_servers;
    uint32_t limit = ceiling->key.kind == HERD_CEILING_BACKEND ? ledger->limits.backend_limit : 0;
    for (size_t at = 0; at + sizeof(uint64_t) <= buffer_size(&ledger->feeds) && limit > 1;
         at += sizeof(uint64_t))
        limit -= memcmp(buffer_data(&ledger->feeds) + at, &ceiling->key.backend_id, sizeof(uint64_t)) == 0;
    return limit;
}

/* The supervisor has counted the listening connections already, among all the others on the server. */
static struct herd_allowance allowance_for(const struct ledger *ledger, const struct ceiling *ceiling)
{
    struct herd_allowance allowance = {0};
    for (size_t at = 0; at + sizeof allowance <= buffer_size(&ledger->allowances); at += sizeof allowance) {
        if (memcmp(buffer_data(&ledger->allowances) + at, &ceiling->key, sizeof ceiling->key) == 0)
            memcpy(&allowance, buffer_data(&ledger->allowances) + at, sizeof allowance);
    }
    return allowance;
}

static uint32_t stricter(uint32_t one, uint32_t other)
{
    return one == 0 || (other != 0 && other < one) ? other : one;
}

void ceiling_review(struct ledger *ledger, struct ceiling *ceiling)
{
    struct ceiling before = *ceiling;
    uint32_t given = limit_of_settings(ledger, ceiling);
    struct herd_allowance allowance = allowance_for(ledger, ceiling);
    ceiling->limit = stricter(given, allowance.limit);
    ceiling->kept = stricter(given, allowance.kept);
    ceiling->is_allowance = ceiling->limit != given;
    ceiling->may_rise = ceiling->is_allowance && allowance.kept == 0;
    bool has_changed = ceiling->limit != before.limit || ceiling->kept != before.kept ||
                       ceiling->may_rise != before.may_rise;
    if (has_changed)
        ceiling->ask_ns = 0;
    if (has_changed &&
        (ceiling->total >= stricter(before.limit, ceiling->limit) || !list_is_empty(&ceiling->needy)))
        ceiling_unsettle(ceiling);
}

static struct herd_ceiling_key ceiling_key_of(const struct herd_pool_key *pool, enum herd_ceiling_kind kind)
{
    const char *const names[] = {[HERD_CEILING_USER] = pool->user,
                                 [HERD_CEILING_DATABASE] = pool->database,
                                 [HERD_CEILING_ROLE] = pool->user,
                                 [HERD_CEILING_DBNAME] = pool->dbname,
                                 [HERD_CEILING_BACKEND] = ""};
    struct herd_ceiling_key key = {.backend_id = kind >= HERD_CEILING_ROLE ? pool->backend_id : 0,
                                   .kind = kind};
    name_copy(key.name, sizeof key.name, names[kind]);
    return key;
}

static struct ceiling *ceiling_obtain(struct ledger *ledger, struct herd_ceiling_key key)
{
    uint64_t hash = hash_bytes(&key, sizeof key, 0);
    TABLE_EACH_MATCH (node, &ledger->ceilings, hash) {
        struct ceiling *ceiling = CONTAINER_OF(node, struct ceiling, node);
        if (memcmp(&ceiling->key, &key, sizeof key) == 0)
            return ceiling;
    }
    struct ceiling *ceiling = memory_zeroed(sizeof *ceiling);
    ceiling->key = key;
    list_init(&ceiling->members);
    list_init(&ceiling->needy);
    list_append(&ledger->all_ceilings, &ceiling->in_ledger);
    table_insert(&ledger->ceilings, &ceiling->node, hash);
    return ceiling;
}

static void join_ceilings(struct account *account)
{
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        struct membership *membership = &account->memberships[kind];
        membership->account = account;
        membership->ceiling = ceiling_obtain(account->ledger, ceiling_key_of(&account->key, kind));
        list_append(&membership->ceiling->members, &membership->link);
        ceiling_review(account->ledger, membership->ceiling);
    }
}

static void leave_ceilings(struct account *account)
{
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        struct ceiling *ceiling = account->memberships[kind].ceiling;
        list_remove(&account->memberships[kind].link);
        if (ceiling->recipient == account)
            ceiling->recipient = NULL;
        if (list_is_empty(&ceiling->members)) {
            list_remove(&ceiling->in_ledger);
            table_remove(&account->ledger->ceilings, &ceiling->node);
            free(ceiling);
        }
    }
}

static void count_under_ceilings(struct account *account, int total, int closing)
{
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        account->memberships[kind].ceiling->total += (uint32_t)total;
        account->memberships[kind].ceiling->closing += (uint32_t)closing;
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
    account->sweep_ns = NEVER;
    account->rehome_ns = NEVER;
    list_init(&account->leases);
    list_init(&account->stock);
    list_init(&account->shares);
    list_init(&account->donors);
    list_init(&account->recalled);
    list_init(&account->pin_queue);
    list_append(&ledger->all_accounts, &account->in_ledger);
    list_init(&account->turns.asking);
    join_ceilings(account);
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
    list_remove(&account->in_ledger);
    leave_ceilings(account);
    free(account->turns.parties);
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
        list_init(&share->seats);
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
    count_under_ceilings(account, 1, 0);
    return lease;
}

void lease_move(struct lease *lease, enum lease_state state, struct share *share)
{
    struct account *account = lease->account;
    account->in_state[lease->state]--;
    account->in_state[state]++;
    count_under_ceilings(account, 0, (state == LEASE_CLOSING) - (lease->state == LEASE_CLOSING));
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
    count_under_ceilings(account, -1, 0);
    list_remove(&lease->in_account);
    table_remove(&account->ledger->leases, &lease->node);
    free(lease);
}
