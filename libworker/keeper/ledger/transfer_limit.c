/* The limit on the rate of hand-overs. One costs about as much as a quick transaction, and on a busy machine
 * every hiccup of the scheduler looks like a reason for one. So a pool of quick transactions earns its
 * hand-overs, and the further it is in debt, the longer a worker that has leases must wait for another. */
#include "keeper/ledger/policy.h"

enum {
    TRANSACTIONS_PER_MOVE = 250,
    FREE_MOVES = 2,
    OWED_MOVES_MAX = 40,
    SAMPLE_TRANSACTIONS = 32 /* enough to tell whether most are quick */
};

static const uint64_t PATIENCE_PER_MOVE_NS = 5 * MILLISECOND;
static const uint64_t PATIENCE_MAX_NS = 50 * MILLISECOND;
static const uint64_t COUNT_INTERVAL_NS = 10 * MILLISECOND;
static const uint64_t SAMPLE_WITHIN_NS = SECOND;

static struct pace pace_of(struct account *account)
{
    struct pace sum = {0};
    LIST_EACH (link, &account->shares) {
        struct pace pace = share_observe(CONTAINER_OF(link, struct share, in_account)).pace;
        sum.quick += pace.quick;
        sum.slow += pace.slow;
    }
    return sum;
}

static void count_transactions(struct account *account)
{
    struct transfer_limit *limit = &account->transfer_limit;
    uint64_t now_ns = account->ledger->now_ns;
    struct pace pace = pace_of(account);
    uint64_t quick = surplus(pace.quick, limit->sampled.quick);
    uint64_t slow = surplus(pace.slow, limit->sampled.slow);
    bool is_enough = quick + slow >= SAMPLE_TRANSACTIONS;
    limit->count_ns = now_ns + COUNT_INTERVAL_NS;
    if (!is_enough && time_since(now_ns, limit->sampled_ns) < SAMPLE_WITHIN_NS)
        return;
    limit->applies = is_enough && quick > slow;
    limit->debt = limit->applies ? surplus(limit->debt, quick + slow) : 0;
    limit->sampled = pace;
    limit->sampled_ns = now_ns;
}

void transfer_limit_review(struct account *account)
{
    /* With fewer connections than workers, hand-overs are how clients get served at all. So they are where
     * quick applications share the little room that slow ones leave. */
    if (account->ledger->limits.one_client_workers ||
        (account->turns.is_divided && account->turns.division.has_slow) ||
        account_connections(account) < account->share_count)
        account->transfer_limit = (struct transfer_limit){0};
    else if (account->ledger->now_ns >= account->transfer_limit.count_ns)
        count_transactions(account);
}

void transfer_limit_charge(struct account *account)
{
    struct transfer_limit *limit = &account->transfer_limit;
    if (limit->applies)
        limit->debt = least(limit->debt + TRANSACTIONS_PER_MOVE, OWED_MOVES_MAX * TRANSACTIONS_PER_MOVE);
}

uint64_t transfer_limit_patience(const struct account *account)
{
    uint64_t owed_moves = surplus(account->transfer_limit.debt / TRANSACTIONS_PER_MOVE, FREE_MOVES);
    return least(owed_moves * PATIENCE_PER_MOVE_NS, PATIENCE_MAX_NS);
}
