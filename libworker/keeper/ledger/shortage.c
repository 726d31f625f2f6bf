/* Sharing pool.backend_limit between pools. Budget moves by closing a connection in one pool and opening one
 * in another, so it moves at once only from connections that lie unused, or to a pool that has none. */
#include "keeper/ledger/policy.h"

static const uint64_t UNUSED_AFTER_NS = 20 * MILLISECOND;

/* How long a needy pool waits before it takes from a pool that is busy. */
static const uint64_t PATIENCE_IF_POORER_NS = 50 * MILLISECOND;
static const uint64_t PATIENCE_NS = SECOND;

static uint64_t time_in_need(const struct account *account)
{
    return time_since(account->ledger->now_ns, account->needy_since_ns);
}

/* It may have its share, and all of that in long transactions. */
static bool is_stuck(const struct account *account)
{
    return account->askers.count > 0 && time_in_need(account) >= PATIENCE_NS &&
           share_wait(account_first_asker(account)) >= PATIENCE_NS;
}

/* The pool for which room was made; or the first of those that are stuck or have the fewest connections. */
static struct account *neediest(const struct backend_account *backend)
{
    if (backend->heir != NULL)
        return backend->heir;
    struct account *first = NULL;
    uint32_t fewest = UINT32_MAX;
    LIST_EACH (link, &backend->needy) {
        struct account *account = CONTAINER_OF(link, struct account, in_needy);
        uint32_t connections = is_stuck(account) ? 0 : account_active(account);
        if (connections < fewest) {
            first = account;
            fewest = connections;
        }
    }
    return first;
}

bool backend_has_room_for(const struct account *account)
{
    uint32_t limit = backend_limit_of(account);
    if (limit == 0)
        return true;
    if (account->backend->total >= limit)
        return false;
    const struct account *first = neediest(account->backend);
    return first == NULL || first == account;
}

uint32_t backend_excess(const struct account *account)
{
    uint32_t limit = backend_limit_of(account);
    return limit > 0 ? surplus(account->backend->total - account->backend->closing, limit) : 0;
}

void wake_neediest(struct backend_account *backend)
{
    struct account *first = neediest(backend);
    if (first != NULL)
        account_unsettle(first);
}

void set_needy(struct account *account, bool needy)
{
    struct backend_account *backend = account->backend;
    if (needy == link_is_listed(&account->in_needy))
        return;
    if (needy) {
        account->needy_since_ns = account->ledger->now_ns;
        list_append(&backend->needy, &account->in_needy);
        return;
    }
    list_remove(&account->in_needy);
    if (backend->heir == account)
        backend->heir = NULL;
    wake_neediest(backend);
    if (backend->blocks_warming && backend->total < backend_limit_of(account)) {
        backend->blocks_warming = false;
        backend_unsettle(backend);
    }
}

/* The pool to be given room, unless there is room or some is being made. */
static const struct account *claimant_against(const struct account *account)
{
    const struct backend_account *backend = account->backend;
    uint32_t limit = backend_limit_of(account);
    if (limit == 0 || backend->total - backend->closing < limit)
        return NULL;
    const struct account *claimant = neediest(backend);
    return claimant != NULL && claimant != account && claimant->askers.count > 0 ? claimant : NULL;
}

static bool is_poorer(const struct account *claimant, const struct account *other)
{
    return account_active(claimant) == 0 || account_active(claimant) + 2 <= account_active(other);
}

static bool must_yield_even_if_busy(const struct account *account, const struct account *claimant)
{
    return is_poorer(claimant, account) ? time_in_need(claimant) >= PATIENCE_IF_POORER_NS
                                        : is_stuck(claimant);
}

static bool owes_budget(const struct account *account, uint64_t idle_since_ns)
{
    const struct account *claimant = claimant_against(account);
    if (claimant == NULL)
        return false;
    bool unused = time_since(account->ledger->now_ns, idle_since_ns) >= UNUSED_AFTER_NS;
    return must_yield_even_if_busy(account, claimant) ||
           (account->askers.count == 0 && (unused || is_poorer(claimant, account)));
}

bool bequeath_budget(const struct lease *lease)
{
    struct backend_account *backend = lease->account->backend;
    if (!owes_budget(lease->account, lease->terms.idle_since_ns))
        return false;
    backend->heir = neediest(backend);
    return true;
}

/* The idle connection that has the least claim to its budget: in a stock, or with a holder. */
struct candidate {
    uint64_t idle_since_ns;
    struct account *account;
    struct share *share;
};

static void consider(struct candidate *best, struct candidate candidate)
{
    if (candidate.idle_since_ns < best->idle_since_ns &&
        owes_budget(candidate.account, candidate.idle_since_ns))
        *best = candidate;
}

static void search_pool(struct account *account, struct candidate *best)
{
    if (!list_is_empty(&account->stock)) {
        const struct lease *coldest = CONTAINER_OF(account->stock.previous, struct lease, in_stock);
        consider(best, (struct candidate){coldest->terms.idle_since_ns, account, NULL});
    }
    LIST_EACH (link, &account->donors) {
        struct share *donor = CONTAINER_OF(link, struct share, in_donors);
        struct sighting seen = share_observe(donor);
        if (seen.idle_servers > 0 && !link_is_listed(&donor->in_recalled))
            consider(best, (struct candidate){seen.last_used_ns, account, donor});
    }
}

void seek_budget(struct account *account)
{
    struct backend_account *backend = account->backend;
    const struct ledger *ledger = account->ledger;
    if (!link_is_listed(&account->in_needy))
        return;
    uint64_t review_ns = next_review(ledger, time_in_need(account));
    account_revisit(account, review_ns);
    if (neediest(backend) != account || backend->total - backend->closing < backend_limit_of(account))
        return;
    if (ledger->now_ns < backend->search_ns) {
        account_revisit(account, backend->search_ns);
        return;
    }
    backend->search_ns = next_review(ledger, 0);

    struct candidate best = {.idle_since_ns = NEVER};
    LIST_EACH (link, &backend->accounts) {
        struct account *other = CONTAINER_OF(link, struct account, in_backend);
        if (other == account)
            continue;
        search_pool(other, &best);
        if (must_yield_even_if_busy(other, account))
            recall_from_all(other, 1);
        if (time_in_need(account) >= VIGIL_AFTER_NS)
            check_on_holders(other);
    }
    if (best.share != NULL)
        recall_at_least(best.share, 1, 0);
    else if (best.account != NULL)
        account_unsettle(best.account);
}
