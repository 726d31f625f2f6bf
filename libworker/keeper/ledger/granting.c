/* Who gets what is free: stock, budget and permits to pin. */
#include "keeper/ledger/policy.h"

enum {
    OPENS_AT_ONCE = 4,      /* or a quarter of the pool's connections, if that is more */
    HOME_SEARCH_DEPTH = 32, /* stocked leases looked at for one that is the asker's own */
    DOUBLINGS_MAX = 5
};

static const uint64_t FIRST_RETRY_NS = 30 * MILLISECOND;
static const uint64_t FIRST_WARM_RETRY_NS = 500 * MILLISECOND;

/* Time for the other askers to fail their clients and say so. */
static const uint64_t AFTER_REFUSAL_NS = 2 * MILLISECOND;

/* Under pool.wake = "all", an asker that has lost every race for this long wins the next. */
static const uint64_t RACE_LIMIT_NS = SECOND;

static bool is_serving(const struct account *account)
{
    return account->rules.routed && !account->rules.paused;
}

/* Whether the pool's own limits allow a login now. */
static bool may_open(struct account *account)
{
    uint32_t at_once =
        account->failures > 0 ? 1 : (uint32_t)greatest(OPENS_AT_ONCE, account_connections(account) / 4);
    if (account->total >= account_size(account) || account->in_state[LEASE_OPENING] >= at_once)
        return false;
    uint64_t open_ns = greatest(account->open_ns, account->ledger->open_ns);
    if (account->ledger->now_ns < open_ns)
        account_revisit(account, open_ns);
    return account->ledger->now_ns >= open_ns;
}

static bool needs_login(struct account *account)
{
    return account->sums.wanted > account->promised && may_open(account);
}

static bool can_grant(struct account *account)
{
    return !list_is_empty(&account->stock) || (needs_login(account) && ceiling_in_the_way(account) == NULL);
}

/* Take one off the share's demand. Its next waiter's login is guessed: evenly between the first one's and
 * now. */
static void count_grant(struct share *share)
{
    uint64_t now_ns = share->account->ledger->now_ns;
    uint32_t wanted = share->standing.wanted;
    if (wanted == 0)
        return;
    share->wait_ns = share_wait(share);
    share->heard_ns = now_ns;
    share->since_ns += time_since(now_ns, share->since_ns) / wanted;
    share_end_offer(share);
    share_set_wanted(share, wanted - 1);
}

/* A recall that rides on the grant saves a message and a wake-up. */
static bool should_come_back(const struct share *share)
{
    const struct account *account = share->account;
    const struct ledger *ledger = account->ledger;
    if (share->standing.wanted > 0 || share->standing.held > 1)
        return false;
    if (account->empty_handed > account->in_state[LEASE_STOCKED])
        return true;
    /* If a whole pool's worth of grants came between its last two, it would lose this lease before its next
     * transaction anyway, and someone would have to wait for the recall. */
    return ledger->limits.one_client_workers && account->share_count > account_size(account) &&
           account->grants - share->last_grant > account_size(account);
}

static void send_grant(struct lease *lease, enum lease_state state, struct share *share)
{
    const struct ledger *ledger = lease->account->ledger;
    count_grant(share);
    lease->account->grants++;
    lease->granted_ns = ledger->now_ns;
    lease_move(lease, state, share);

    struct herd_lease terms = lease->terms;
    if (should_come_back(share)) {
        struct standing standing = share->standing;
        standing.recall_next = 1;
        share_set_standing(share, standing);
        terms.flags |= HERD_LEASE_RECALLED;
    }
    share->last_grant = lease->account->grants;
    ledger->host->grant(ledger->context, lease, &terms);
}

static void grant_budget(struct share *share)
{
    struct account *account = share->account;
    send_grant(lease_create(account, account->ledger->next_id++), LEASE_OPENING, share);
    set_needy(account, NULL);
}

/* The warmest, so that the rest can idle out; but rather one that needs no relay. */
static struct lease *choose_stock(const struct share *share)
{
    const struct account *account = share->account;
    int depth = share->lent > 0 ? HOME_SEARCH_DEPTH : 0;
    for (struct link *link = account->stock.next; link != &account->stock && depth-- > 0; link = link->next) {
        struct lease *lease = CONTAINER_OF(link, struct lease, in_stock);
        if (lease->home == share)
            return lease;
    }
    return CONTAINER_OF(account->rules.settings.shuffle ? account->stock.previous : account->stock.next,
                        struct lease, in_stock);
}

static void grant(struct share *share)
{
    struct account *account = share->account;
    if (list_is_empty(&account->stock)) {
        grant_budget(share);
        return;
    }
    struct lease *lease = choose_stock(share);
    if (lease->home == share) {
        lease_set_home(lease, NULL);
        lease->terms.flags &= ~(uint32_t)HERD_LEASE_RELAYED;
    }
    if (lease->home != NULL)
        account->rehome_ns = least(account->rehome_ns, account->ledger->now_ns + REHOME_AFTER_NS);
    transfer_limit_charge(account);
    send_grant(lease, LEASE_HELD, share);
}

static void offer_to_all(struct account *account)
{
    for (uint32_t position = 1; account->offers < account->askers.count; position++) {
        struct share *share = CONTAINER_OF(account->askers.nodes[position], struct share, in_askers);
        if (share->offered)
            continue;
        share->offered = true;
        account->offers++;
        account->ledger->wakeups++;
        share_order_for_pool(share, HERD_LEASE_OFFER);
    }
}

void answer_claim(struct share *share)
{
    struct account *account = share->account;
    struct share *winner = NULL;
    if (is_serving(account) && can_grant(account)) {
        struct share *first = account_first_asker(account);
        winner = share_wait(first) >= RACE_LIMIT_NS ? first : share;
        grant(winner);
    }
    if (winner != share) {
        account->ledger->empty_wakeups++;
        share_end_offer(share);
    }
}

void serve_askers(struct account *account)
{
    struct ledger *ledger = account->ledger;
    while (is_serving(account) && account->askers.count > 0) {
        if (list_is_empty(&account->stock) && needs_login(account))
            recall_cold(account);
        if (!can_grant(account)) {
            set_needy(account, needs_login(account) ? ceiling_in_the_way(account) : NULL);
            seek_budget(account);
            recall_for_askers(account);
            return;
        }
        if (ledger->limits.wake_all && account->askers.count > 1) {
            offer_to_all(account);
            return;
        }
        struct share *first = account_first_asker(account);
        ledger->wakeups += !first->offered;
        grant(first);
    }
    set_needy(account, NULL);
    withdraw_recalls(account);
}

/* Takes the workers in turn. */
static struct share *next_opener(struct account *account)
{
    LIST_EACH (link, &account->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_account);
        if (share->can_open) {
            list_remove(link);
            list_append(&account->shares, link);
            return share;
        }
    }
    return NULL;
}

void keep_warm(struct account *account)
{
    while (account_active(account) < account->rules.settings.min_size && account->askers.count == 0 &&
           is_serving(account) && may_open(account)) {
        if (account->ledger->now_ns < account->warm_ns) {
            account_revisit(account, account->warm_ns);
            return;
        }
        struct ceiling *ceiling = ceiling_in_the_way(account);
        if (ceiling != NULL) {
            ceiling->blocks_warming = true;
            ceiling_ask_for_more(account->ledger, ceiling);
            return;
        }
        struct share *opener = next_opener(account);
        if (opener == NULL)
            return;
        grant_budget(opener);
    }
}

void grant_pins(struct account *account)
{
    int64_t limit = account->rules.settings.max_pinned;
    while (!list_is_empty(&account->pin_queue) && (limit <= 0 || account->pins_held < (uint64_t)limit)) {
        struct share *share = CONTAINER_OF(account->pin_queue.next, struct share, in_pin_queue);
        list_remove(&share->in_pin_queue); /* to the back, if it wants more */
        share_set_pins(share, share->pins_held + 1, share->pins_wanted - 1);
        share->pins_granted++;
        share_order_for_pool(share, HERD_LEASE_GRANT_PIN);
    }
}

/* From half to all of a time that doubles with each failure. */
static uint64_t back_off(const struct account *account, uint64_t first_ns)
{
    const struct ledger *ledger = account->ledger;
    uint64_t longest_ns = first_ns << least(account->failures, DOUBLINGS_MAX);
    uint64_t jitter = hash_bytes(&ledger->now_ns, sizeof ledger->now_ns, ledger->next_id);
    return ledger->now_ns + longest_ns / 2 + jitter % (longest_ns / 2);
}

void note_login_failure(const struct lease *lease, uint32_t flags, struct bytes error)
{
    struct account *account = lease->account;
    struct share *opener = lease->share;
    account->warm_ns = greatest(account->warm_ns, back_off(account, FIRST_WARM_RETRY_NS));
    if (flags == 0)
        return; /* the worker had no more use for the budget */

    /* A refusal ends the clients' wait, so the next attempt is for a new client, who is owed a prompt answer.
     */
    bool connected = account_connections(account) > 0;
    account->open_ns = (flags & HERD_LEASE_REFUSED) && !connected ? account->ledger->now_ns + AFTER_REFUSAL_NS
                                                                  : back_off(account, FIRST_RETRY_NS);
    bool first_of_its_batch = lease->granted_ns > account->failed_ns;
    account->failures += first_of_its_batch;
    account->failed_ns = account->ledger->now_ns;

    /* Logins that run together count against each other's limit, so only a lone one shows that there is no
     * room. */
    bool alone = first_of_its_batch && account->in_state[LEASE_OPENING] == 1;
    if (connected || ((flags & HERD_LEASE_SERVER_FULL) && !alone))
        return;
    struct herd_lease failure = {.pool = account->key, .flags = flags};
    for (uint32_t position = 1; position <= account->askers.count; position++) {
        struct share *asker = CONTAINER_OF(account->askers.nodes[position], struct share, in_askers);
        if (asker != opener)
            share_order(asker, HERD_LEASE_LOGIN_FAILED, BODY_OF(failure), error);
    }
    /* It cannot know that there is no connection to wait for. */
    if (flags & HERD_LEASE_SERVER_FULL)
        share_order(opener, HERD_LEASE_LOGIN_FAILED, BODY_OF(failure), error);
}
