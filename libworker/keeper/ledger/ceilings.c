/* Whether the limits that a pool shares with others leave it room, and which pool is next when they do not.
 */
#include "keeper/ledger/policy.h"

static const uint64_t STUCK_AFTER_NS = SECOND;
static const uint64_t CENSUS_LASTS_NS = 100 * MILLISECOND;
static const uint64_t ASK_INTERVAL_NS = 100 * MILLISECOND;

/* The supervisor answers well within this, unless something is wrong with it. */
static const uint64_t RISES_WITHIN_NS = SECOND;

uint64_t time_in_need(const struct account *account)
{
    return time_since(account->ledger->now_ns, account->needy_since_ns);
}

bool is_stuck(const struct account *account)
{
    return account->askers.count > 0 && time_in_need(account) >= STUCK_AFTER_NS &&
           share_wait(account_first_asker(account)) >= STUCK_AFTER_NS;
}

bool awaits_allowance(const struct account *account)
{
    return account->short_of != NULL && account->short_of->may_rise &&
           time_in_need(account) < RISES_WITHIN_NS;
}

struct account *neediest(const struct ceiling *ceiling)
{
    if (ceiling->recipient != NULL)
        return ceiling->recipient;
    struct account *first = NULL;
    uint32_t fewest = UINT32_MAX;
    LIST_EACH (link, &ceiling->needy) {
        struct account *account = CONTAINER_OF(link, struct account, in_needy);
        uint32_t connections = is_stuck(account) ? 0 : account_active(account);
        if (connections < fewest) {
            first = account;
            fewest = connections;
        }
    }
    return first;
}

static bool has_room_for(const struct ceiling *ceiling, const struct account *account)
{
    if (ceiling->limit == 0)
        return true;
    if (ceiling->total >= ceiling->limit)
        return false;
    const struct account *first = neediest(ceiling);
    return first == NULL || first == account;
}

struct ceiling *ceiling_in_the_way(const struct account *account)
{
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        if (!has_room_for(account->memberships[kind].ceiling, account))
            return account->memberships[kind].ceiling;
    }
    return NULL;
}

bool is_full(const struct account *account)
{
    if (account->total >= account_size(account) || account->failures > 0)
        return true;
    const struct ceiling *ceiling = ceiling_in_the_way(account);
    return ceiling != NULL &&
           (!ceiling->may_rise || (account->short_of != NULL && !awaits_allowance(account)));
}

uint32_t ceilings_excess(const struct account *account)
{
    uint32_t excess = 0;
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        const struct ceiling *ceiling = account->memberships[kind].ceiling;
        if (ceiling->kept > 0)
            excess = (uint32_t)greatest(excess, surplus(ceiling->total - ceiling->closing, ceiling->kept));
    }
    return excess;
}

static void wake_waiting_pools(struct ceiling *ceiling)
{
    struct account *first = neediest(ceiling);
    if (first != NULL)
        account_unsettle(first);
    if (ceiling->blocks_warming && ceiling->total < ceiling->limit) {
        ceiling->blocks_warming = false;
        ceiling_unsettle(ceiling);
    }
}

void ceilings_have_room(struct account *account)
{
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++)
        wake_waiting_pools(account->memberships[kind].ceiling);
}

void ceiling_ask_for_more(const struct ledger *ledger, struct ceiling *ceiling)
{
    if (!ceiling->is_allowance || ledger->now_ns < ceiling->ask_ns)
        return;
    ceiling->ask_ns = ledger->now_ns + ASK_INTERVAL_NS;
    ledger->host->allowance_reached(ledger->context, ceiling->key.backend_id);
}

/* A pool queues under one ceiling at a time. At the head of two queues, it could block one while it waits for
 * the other. */
void set_needy(struct account *account, struct ceiling *short_of)
{
    struct ceiling *former = account->short_of;
    if (short_of != NULL)
        ceiling_ask_for_more(account->ledger, short_of);
    if (short_of == former)
        return;
    list_remove(&account->in_needy);
    account->short_of = short_of;
    account->needy_since_ns = account->ledger->now_ns;
    if (short_of != NULL)
        list_append(&short_of->needy, &account->in_needy);
    if (former == NULL)
        return;
    if (former->recipient == account)
        former->recipient = NULL;
    wake_waiting_pools(former);
}

static uint32_t load_of(struct account *account)
{
    uint32_t load = account->sums.wanted;
    bool is_active = false;
    LIST_EACH (link, &account->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_account);
        struct sighting seen = share_observe(share);
        load += surplus(share->standing.held, seen.idle_servers);
        is_active |= time_since(account->ledger->now_ns, seen.last_used_ns) < ACTIVE_WITHIN_NS;
    }
    return (uint32_t)greatest(load, is_active);
}

/* What is left of a ceiling once the other pools have what they use, up to an equal share. */
static uint32_t entitlement(struct ceiling *ceiling, const struct account *account)
{
    bool is_census_due = account->ledger->now_ns >= ceiling->census_ns;
    if (is_census_due)
        ceiling->census_ns = account->ledger->now_ns + CENSUS_LASTS_NS;
    uint32_t pools = 1;
    LIST_EACH (link, &ceiling->members) {
        struct account *other = member_account(link);
        other->load = is_census_due ? load_of(other) : other->load;
        pools += other != account && other->load > 0;
    }
    uint32_t left = ceiling->limit;
    LIST_EACH (link, &ceiling->members) {
        if (member_account(link) != account)
            left = surplus(left, least(member_account(link)->load, ceiling->limit / pools));
    }
    return left;
}

uint32_t account_capacity(const struct account *account)
{
    uint64_t capacity = account_size(account);
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        struct ceiling *ceiling = account->memberships[kind].ceiling;
        uint64_t within_reach = (uint64_t)account->total + surplus(ceiling->limit, ceiling->total);
        if (ceiling->limit > 0 && !ceiling->may_rise && within_reach < capacity)
            capacity = least(capacity, greatest(within_reach, entitlement(ceiling, account)));
    }
    return (uint32_t)greatest(capacity, 1);
}
