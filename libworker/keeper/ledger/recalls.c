/* Who yields a lease when nothing is free. The aim is the order of one queue over all workers, to within
 * about 10 ms, with few hand-overs. */
#include "keeper/ledger/policy.h"

enum {
    SEARCH_DEPTH = 32 /* donors looked at for an idle connection; any further ones are reached by widening */
};

static const uint64_t OWN_SUPPLY_FIRST_NS = MILLISECOND;
static const uint64_t WIDEN_AFTER_NS = 2 * MILLISECOND;
static const uint64_t PROMISE_LASTS_NS = 10 * MILLISECOND;

/* How much longer than a donor's own clients an asker must have waited, with leases and without. */
static const uint64_t MARGIN_NS = 10 * MILLISECOND;
static const uint64_t EMPTY_HANDED_MARGIN_NS = MILLISECOND;

/* A pool that needs more than 20 cold recalls a second is better off with another connection. */
static const uint64_t COLD_AFTER_NS = 100 * MILLISECOND;
static const uint64_t COLD_RECALL_COST_NS = 50 * MILLISECOND;
static const uint64_t COLD_RECALL_CREDIT_NS = SECOND;

static const uint64_t TELL_FULL_NS = 250 * MILLISECOND;

static const uint64_t REVIEW_MIN_NS = MILLISECOND;
static const uint64_t FLOWING_REVIEW_NS = 4 * MILLISECOND; /* a busy pool always has a queue */
static const uint64_t REVIEW_MAX_NS = 250 * MILLISECOND;

static struct share *donor_at(struct link *link)
{
    return CONTAINER_OF(link, struct share, in_donors);
}

static uint32_t recalled(const struct share *share)
{
    return share->standing.recall_idle + share->standing.recall_next;
}

/* A worker gives up a server that a client would rather keep only once it has heard this. */
void tell_if_full(struct share *share)
{
    uint64_t now_ns = share->account->ledger->now_ns;
    if ((share->told_full_ns == 0 || now_ns >= share->told_full_ns + TELL_FULL_NS) &&
        is_full(share->account)) {
        share->told_full_ns = now_ns;
        const struct account *account = share->account;
        const struct ceiling *ceiling = ceiling_in_the_way(account);
        struct herd_full full = {.pool = account->key};
        if (ceiling != NULL && account->total < account_size(account))
            full = (struct herd_full){account->key, ceiling->limit, (uint16_t)ceiling->key.kind,
                                      ceiling->is_allowance};
        share_order(share, HERD_LEASE_FULL, BODY_OF(full), (struct bytes){0});
    }
}

static void tell_all_if_full(struct account *account)
{
    tell_if_full(account_first_asker(account));
    if (account->ledger->now_ns < account->tell_full_ns || !is_full(account))
        return;
    account->tell_full_ns = account->ledger->now_ns + TELL_FULL_NS;
    LIST_EACH (link, &account->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_account);
        bool must_explain = account->short_of != NULL && share->standing.wanted > 0; /* to its waiters */
        if (must_explain || (share->standing.held > 0 && (share->standing.wanted > 0 || recalled(share) > 0)))
            tell_if_full(share);
    }
}

static void send_recall(struct share *share, uint32_t idle, uint32_t next)
{
    struct standing before = share->standing;
    share_set_standing(share, (struct standing){before.held, before.wanted, idle, next});
    struct herd_recall recall = {share->account->key, share->standing.recall_idle,
                                 share->standing.recall_next};
    if (recalled(share) > 0)
        tell_if_full(share);
    if (recall.idle != before.recall_idle || recall.next != before.recall_next)
        share_order(share, HERD_LEASE_RECALL, BODY_OF(recall), (struct bytes){0});
}

void recall_at_least(struct share *share, uint32_t idle, uint32_t next)
{
    /* With one client the two kinds are the same, and `next` takes the share off the list of donors. */
    if (share->account->ledger->limits.one_client_workers)
        next = (uint32_t)greatest(next, idle);
    next = (uint32_t)greatest(next, share->standing.recall_next);
    send_recall(share, surplus(greatest(idle, recalled(share)), next), next);
}

void recall_from_all(struct account *account, uint32_t next)
{
    LIST_EACH (link, &account->donors) {
        recall_at_least(donor_at(link), 0, next);
    }
}

void withdraw_recalls(struct account *account)
{
    /* A one-client worker would be woken to spare it a return that is likely to be wanted anyway. */
    if (account->recalling && !account->ledger->limits.one_client_workers) {
        LIST_EACH (link, &account->recalled) {
            send_recall(CONTAINER_OF(link, struct share, in_recalled), 0, 0);
        }
    }
    account->recalling = false;
    account->promised = 0;
}

/* Recall up to `most` idle connections from the donor that has gone longest without using one: for at least
 * `idle_ns`, unless it has no clients. Returns false if there is none. */
static bool recall_coldest(struct account *account, uint32_t most, uint64_t idle_ns)
{
    uint64_t now_ns = account->ledger->now_ns;
    struct share *coldest = NULL;
    struct sighting coldest_seen = {0};
    int depth = SEARCH_DEPTH;
    for (struct link *link = account->donors.next; link != &account->donors && depth-- > 0;
         link = link->next) {
        struct share *donor = donor_at(link);
        if (donor->standing.wanted == account->sums.wanted)
            continue;
        struct sighting seen = share_observe(donor);
        seen.idle_servers = surplus(seen.idle_servers, is_full(account) ? 0 : seen.kept_servers);
        seen.idle_servers = surplus(least(seen.idle_servers, donor->standing.held), recalled(donor));
        if (seen.clients == 0)
            seen.last_used_ns = 0;
        if (seen.idle_servers > 0 && time_since(now_ns, seen.last_used_ns) >= idle_ns &&
            (coldest == NULL || seen.last_used_ns < coldest_seen.last_used_ns)) {
            coldest = donor;
            coldest_seen = seen;
        }
    }
    if (coldest == NULL)
        return false;

    uint32_t count = (uint32_t)least(coldest_seen.idle_servers, most);
    recall_at_least(coldest, recalled(coldest) + count, 0);
    /* The time runs from the first promise, so that a stream of them cannot keep a broken one alive. */
    if (account->promised == 0)
        account->promised_until_ns = now_ns + PROMISE_LASTS_NS;
    account->promised += count;
    return true;
}

void recall_cold(struct account *account)
{
    uint64_t now_ns = account->ledger->now_ns;
    if (account->uses_tls)
        return; /* it would have to be relayed */
    while (account->sums.wanted > account->promised &&
           account->cold_recalls_until_ns < now_ns + COLD_RECALL_CREDIT_NS &&
           recall_coldest(account, account->sums.wanted - account->promised, COLD_AFTER_NS))
        account->cold_recalls_until_ns =
            greatest(account->cold_recalls_until_ns, now_ns) + COLD_RECALL_COST_NS;
}

/* Have `count` connections on their way, as far as there are idle ones. */
static void recall_idle(struct account *account, uint32_t count, uint64_t idle_ns)
{
    while (count > account->promised && recall_coldest(account, count - account->promised, idle_ns))
        account->recalling = true;
}

/* Whichever connections fall idle first, wherever they are, come back: `most` from each donor. */
static void widen(struct account *account, uint32_t most)
{
    account->recalling = true;
    LIST_EACH (link, &account->donors) {
        struct share *donor = donor_at(link);
        recall_at_least(donor, least(most, account->sums.wanted - donor->standing.wanted), 0);
    }
}

/* Of the donors whose own clients have waited `margin_ns` less than the asker's, the one that will miss a
 * lease least. One that has yet to meet a recall comes last: its connections may all be in long transactions.
 */
static struct share *choose_donor(const struct share *asker, uint64_t margin_ns)
{
    uint64_t asker_wait_ns = share_wait(asker);
    struct share *best = NULL;
    uint64_t best_cost = 0;
    LIST_EACH (link, &asker->account->donors) {
        struct share *donor = donor_at(link);
        uint64_t wait_ns = share_wait(donor);
        uint32_t left = donor->standing.held - donor->standing.recall_next;
        /* Taking its last lease makes it ask at once for another, so that takes more. */
        bool strands = left == 1 && asker->standing.held > 0;
        uint64_t needed_ns =
            wait_ns == 0 && asker->standing.held == 0 ? 0 : wait_ns * (strands ? 2 : 1) + margin_ns;
        if (donor == asker || asker_wait_ns < needed_ns)
            continue;
        uint64_t cost = wait_ns + MILLISECOND / left + donor->standing.recall_next * asker_wait_ns;
        if (best == NULL || cost < best_cost) {
            best = donor;
            best_cost = cost;
        }
    }
    return best;
}

static void recall_for_empty_handed(struct account *account, const struct share *asker)
{
    account->recalling = true;
    if (account->sums.recall_next < account->empty_handed && account->promised == 0) {
        struct share *donor = choose_donor(asker, EMPTY_HANDED_MARGIN_NS);
        if (donor != NULL)
            recall_at_least(donor, 0, donor->standing.recall_next + 1);
    }
    uint64_t wait_ns = share_wait(asker);
    LIST_EACH (link, &account->donors) {
        if (wait_ns >= share_wait(donor_at(link)) + MARGIN_NS)
            recall_at_least(donor_at(link), 0, 1);
    }
}

/* The leases that a share would hold if they were shared in proportion to demand. */
static double share_of(const struct share *share)
{
    const struct standing *sums = &share->account->sums;
    return (double)sums->held * (share->standing.held + share->standing.wanted) / (sums->held + sums->wanted);
}

/* How many leases both the shares and the waits say should move. */
static uint32_t clear_imbalance(const struct share *asker, const struct share *donor)
{
    double asker_wait = (double)share_wait(asker);
    double donor_wait = (double)share_wait(donor);
    double deficit = share_of(asker) - asker->standing.held - asker->account->sums.recall_next;
    double excess = donor->standing.held - donor->standing.recall_next - share_of(donor);
    double by_waits = donor->standing.held * (asker_wait - donor_wait) / (asker_wait + donor_wait);
    if (deficit < 1 || excess < 1 || by_waits < 1)
        return 0;
    return (uint32_t)least(least((uint64_t)deficit, (uint64_t)excess), (uint64_t)by_waits);
}

/* Leases come in whole numbers, so waits never quite agree, and they show a move only a whole wait later.
 * Short of a clear imbalance, a worker therefore takes part in one move for each pass through its queue. */
static void rebalance(struct share *asker)
{
    uint64_t now_ns = asker->account->ledger->now_ns;
    uint64_t patience_ns = transfer_limit_patience(asker->account);
    struct share *donor = choose_donor(asker, MARGIN_NS + patience_ns);
    if (donor == NULL)
        return;
    uint32_t count = patience_ns == 0 ? clear_imbalance(asker, donor) : 0;
    if (count == 0 && (now_ns < asker->calm_until_ns || now_ns < donor->calm_until_ns))
        return;
    asker->account->recalling = true;
    recall_at_least(donor, 0, donor->standing.recall_next + (uint32_t)greatest(count, 1));
    asker->calm_until_ns = now_ns + greatest(MARGIN_NS + patience_ns, share_wait(donor));
    donor->calm_until_ns = asker->calm_until_ns;
}

void check_on_holders(struct account *account)
{
    const struct ledger *ledger = account->ledger;
    if (ledger->now_ns < account->liveness_check_ns)
        return;
    account->liveness_check_ns = ledger->now_ns + LONG_WAIT_NS;
    LIST_EACH (link, &account->leases) {
        const struct lease *lease = CONTAINER_OF(link, struct lease, in_account);
        if (lease->share != NULL)
            ledger->host->check_on(ledger->context, lease->share->holder);
        if (lease->home != NULL)
            ledger->host->check_on(ledger->context, lease->home->holder);
    }
}

uint64_t next_review(const struct ledger *ledger, uint64_t wait_ns)
{
    return ledger->now_ns + least(greatest(wait_ns / 8, REVIEW_MIN_NS), REVIEW_MAX_NS);
}

/* How long an asker's longest waiter has waited, and for how much of that no connection has come free there.
 */
struct delay {
    uint64_t wait_ns;
    uint64_t stall_ns;
};

/* A worker that has leases reports only every 10 ms, and has often served its waiters since. */
static struct delay delay_of(struct share *asker)
{
    uint64_t now_ns = asker->account->ledger->now_ns;
    struct sighting seen = asker->standing.held > 0 ? share_observe(asker) : (struct sighting){0};
    if (seen.known && seen.waiting_since_ns == 0)
        return (struct delay){0};
    uint64_t wait_ns = time_since(now_ns, seen.known ? seen.waiting_since_ns : asker->since_ns);
    return (struct delay){wait_ns, least(wait_ns, time_since(now_ns, seen.last_used_ns))};
}

static void recall_freely(struct account *account, struct delay delay)
{
    if (account->empty_handed > 0 || delay.wait_ns >= OWN_SUPPLY_FIRST_NS)
        recall_idle(account, account->sums.wanted, 0);
    else if (account->askers.count == 1)
        withdraw_recalls(account);
    if (delay.wait_ns >= WIDEN_AFTER_NS)
        widen(account, account->sums.wanted);
}

/* Under the transfer rate limit, connections that are in use elsewhere move one at a time; in debt, only to a
 * queue that stands still. */
static void recall_sparingly(struct account *account, struct delay delay)
{
    uint64_t patience_ns = transfer_limit_patience(account);
    bool needs_another =
        (patience_ns > 0 ? delay.stall_ns : delay.wait_ns) >= OWN_SUPPLY_FIRST_NS + patience_ns;
    uint32_t urgent =
        account->empty_handed + (needs_another && account_first_asker(account)->standing.held > 0);
    if (urgent == 0 && account->promised == 0 && account->sums.recall_next == 0)
        withdraw_recalls(account);
    recall_idle(account, urgent, 0);
    if (delay.wait_ns >= OWN_SUPPLY_FIRST_NS)
        recall_idle(account, account->sums.wanted, COLD_AFTER_NS);
    if (urgent > 0 && account->promised == 0 && delay.stall_ns >= WIDEN_AFTER_NS)
        widen(account, urgent);
}

void recall_for_askers(struct account *account)
{
    const struct ledger *ledger = account->ledger;
    struct share *asker = account_first_asker(account);
    struct delay delay = delay_of(asker);
    tell_all_if_full(account);
    transfer_limit_review(account);
    if (account->transfer_limit.applies)
        recall_sparingly(account, delay);
    else
        recall_freely(account, delay);
    if (asker->standing.held == 0)
        recall_for_empty_handed(account, asker);
    else if (delay.wait_ns >= MARGIN_NS)
        rebalance(asker);
    if (delay.wait_ns >= LONG_WAIT_NS)
        check_on_holders(account);

    bool flows =
        account->transfer_limit.applies && account->empty_handed == 0 && delay.stall_ns < OWN_SUPPLY_FIRST_NS;
    if (!list_is_empty(&account->donors))
        account_revisit(account, greatest(next_review(ledger, delay.wait_ns),
                                          flows ? ledger->now_ns + FLOWING_REVIEW_NS : 0));
    if (account->promised > 0)
        account_revisit(account, account->promised_until_ns);
    account_revisit(account, delay.wait_ns < LONG_WAIT_NS ? ledger->now_ns + LONG_WAIT_NS - delay.wait_ns
                                                          : account->liveness_check_ns);
}
