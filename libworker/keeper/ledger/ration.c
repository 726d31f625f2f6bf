/* The ration of hand-overs. One costs about as much as a quick transaction, and on a busy machine every
 * hiccup of the scheduler looks like a reason for one. So a pool of quick transactions earns its hand-overs,
 * and the further it is in debt, the longer a worker that has leases must wait for another. */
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
    LIST_EACH (link, &account->stakes) {
        struct pace pace = stake_observe(CONTAINER_OF(link, struct stake, in_account)).pace;
        sum.quick += pace.quick;
        sum.slow += pace.slow;
    }
    return sum;
}

static void count_transactions(struct account *account)
{
    struct ration *ration = &account->ration;
    uint64_t now_ns = account->ledger->now_ns;
    struct pace pace = pace_of(account);
    uint64_t quick = surplus(pace.quick, ration->sampled.quick);
    uint64_t slow = surplus(pace.slow, ration->sampled.slow);
    bool is_enough = quick + slow >= SAMPLE_TRANSACTIONS;
    ration->count_ns = now_ns + COUNT_INTERVAL_NS;
    if (!is_enough && time_since(now_ns, ration->sampled_ns) < SAMPLE_WITHIN_NS)
        return;
    ration->applies = is_enough && quick > slow;
    ration->debt = ration->applies ? surplus(ration->debt, quick + slow) : 0;
    ration->sampled = pace;
    ration->sampled_ns = now_ns;
}

void ration_review(struct account *account)
{
    /* With fewer connections than workers, hand-overs are how clients get served at all. */
    if (account->ledger->limits.one_client_workers || account_connections(account) < account->stake_count)
        account->ration = (struct ration){0};
    else if (account->ledger->now_ns >= account->ration.count_ns)
        count_transactions(account);
}

void ration_charge(struct account *account)
{
    struct ration *ration = &account->ration;
    if (ration->applies)
        ration->debt = least(ration->debt + TRANSACTIONS_PER_MOVE, OWED_MOVES_MAX * TRANSACTIONS_PER_MOVE);
}

uint64_t ration_patience(const struct account *account)
{
    uint64_t owed_moves = surplus(account->ration.debt / TRANSACTIONS_PER_MOVE, FREE_MOVES);
    return least(owed_moves * PATIENCE_PER_MOVE_NS, PATIENCE_MAX_NS);
}
