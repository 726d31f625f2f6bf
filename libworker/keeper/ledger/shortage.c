/* Sharing a ceiling between pools. Budget moves by closing a connection in one pool and opening one in
 * another, so it moves at once only from connections that lie unused, or to a pool that has none. */
#include "keeper/ledger/policy.h"

enum {
    ROOM_PART = 5
};

static const uint64_t UNUSED_AFTER_NS = 20 * MILLISECOND;

/* How long a needy pool waits before it takes from a richer one that is busy. */
static const uint64_t PATIENCE_IF_POORER_NS = 50 * MILLISECOND;

/* The pool to be given room, unless there is room or some is being made. */
static const struct account *claimant_against(const struct ceiling *ceiling, const struct account *account)
{
    if (ceiling->limit == 0 || ceiling->total - ceiling->closing < ceiling->limit)
        return NULL;
    const struct account *claimant = neediest(ceiling);
    return claimant != NULL && claimant != account && claimant->askers.count > 0 &&
                   !awaits_allowance(claimant)
               ? claimant
               : NULL;
}

static bool is_poorer(const struct account *claimant, const struct account *other)
{
    return account_active(claimant) == 0 || account_active(claimant) + 2 <= account_active(other);
}

/* A small pool keeps what it uses against a larger one, or its next client would wait for one of that pool's
 * transactions to end. */
static bool is_small(const struct account *account, const struct account *claimant)
{
    return account_active(account) < account_active(claimant) &&
           account_active(account) <= greatest(claimant->short_of->limit / ROOM_PART, 1);
}

static bool must_yield_even_if_busy(const struct account *account, const struct account *claimant)
{
    return is_poorer(claimant, account) ? time_in_need(claimant) >= PATIENCE_IF_POORER_NS
                                        : is_stuck(claimant) && !is_small(account, claimant);
}

/* An idle connection: in a stock, or with a holder. */
struct candidate {
    uint64_t idle_since_ns;
    struct account *account;
    struct share *share;
    bool has_older; /* the holder has others, which may have lain for longer */
};

static bool owes_budget(const struct ceiling *ceiling, struct candidate candidate)
{
    const struct account *account = candidate.account;
    const struct account *claimant = claimant_against(ceiling, account);
    if (claimant == NULL)
        return false;
    uint64_t unused_ns =
        is_small(account, claimant) && !candidate.has_older ? ACTIVE_WITHIN_NS : UNUSED_AFTER_NS;
    bool unused = time_since(account->ledger->now_ns, candidate.idle_since_ns) >= unused_ns;
    return must_yield_even_if_busy(account, claimant) ||
           (account->askers.count == 0 && (unused || is_poorer(claimant, account)));
}

bool bequeath_budget(const struct lease *lease)
{
    struct candidate candidate = {.idle_since_ns = lease->terms.idle_since_ns, .account = lease->account};
    for (int kind = 0; kind < HERD_CEILING_KINDS; kind++) {
        struct ceiling *ceiling = lease->account->memberships[kind].ceiling;
        if (owes_budget(ceiling, candidate)) {
            ceiling->recipient = neediest(ceiling);
            return true;
        }
    }
    return false;
}

static void consider(const struct ceiling *ceiling, struct candidate *best, struct candidate candidate)
{
    if (candidate.idle_since_ns < best->idle_since_ns && owes_budget(ceiling, candidate))
        *best = candidate;
}

static void search_pool(const struct ceiling *ceiling, struct account *account, struct candidate *best)
{
    if (!list_is_empty(&account->stock)) {
        const struct lease *coldest = CONTAINER_OF(account->stock.previous, struct lease, in_stock);
        consider(ceiling, best, (struct candidate){coldest->terms.idle_since_ns, account, NULL, false});
    }
    LIST_EACH (link, &account->donors) {
        struct share *donor = CONTAINER_OF(link, struct share, in_donors);
        struct sighting seen = share_observe(donor);
        if (seen.idle_servers > 0 && !link_is_listed(&donor->in_recalled))
            consider(ceiling, best,
                     (struct candidate){seen.last_used_ns, account, donor, seen.idle_servers > 1});
    }
}

void seek_budget(struct account *account)
{
    struct ceiling *ceiling = account->short_of;
    const struct ledger *ledger = account->ledger;
    if (ceiling == NULL)
        return;
    account_revisit(account, next_review(ledger, time_in_need(account)));
    if (neediest(ceiling) != account || ceiling->total - ceiling->closing < ceiling->limit ||
        awaits_allowance(account))
        return;
    if (ledger->now_ns < ceiling->search_ns) {
        account_revisit(account, ceiling->search_ns);
        return;
    }
    ceiling->search_ns = next_review(ledger, 0);

    struct candidate best = {.idle_since_ns = NEVER};
    LIST_EACH (link, &ceiling->members) {
        struct account *other = member_account(link);
        if (other == account)
            continue;
        search_pool(ceiling, other, &best);
        if (must_yield_even_if_busy(other, account))
            recall_from_all(other, 1);
        if (time_in_need(account) >= LONG_WAIT_NS)
            check_on_holders(other);
    }
    if (best.share != NULL)
        recall_at_least(best.share, 1, 0);
    else if (best.account != NULL)
        account_unsettle(best.account);
}
