#include "keeper/ledger/ledger.h"

#include "keeper/ledger/policy.h"
#include "pgherd/board.h"

enum {
    KEPT_FLAGS = HERD_LEASE_TLS | HERD_LEASE_RELAYED,
    FAILURE_FLAGS = HERD_LEASE_REFUSED | HERD_LEASE_UNREACHABLE | HERD_LEASE_SERVER_FULL
};

/* A client that has just left may still be counted, so eviction is repeated for a while. */
static const uint64_t EVICTION_LASTS_NS = 2 * SECOND;
static const uint64_t EVICTION_INTERVAL_NS = 50 * MILLISECOND;

void ledger_init(struct ledger *ledger, const struct ledger_host *host, void *context, uint64_t first_id,
                 uint64_t open_ns)
{
    *ledger = (struct ledger){
        .host = host, .context = context, .next_id = first_id, .open_ns = open_ns, .evict_ns = NEVER};
    list_init(&ledger->all_accounts);
    list_init(&ledger->all_ceilings);
    list_init(&ledger->unsettled);
}

static void review_ceilings(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->all_ceilings)
        ceiling_review(ledger, CONTAINER_OF(link, struct ceiling, in_ledger));
}

void ledger_set_limits(struct ledger *ledger, struct ledger_limits limits)
{
    uint32_t before = ledger->limits.backend_limit;
    ledger->limits = limits;
    if (before != limits.backend_limit)
        review_ceilings(ledger);
}

void ledger_set_feeds(struct ledger *ledger, struct bytes backend_ids)
{
    buffer_release(&ledger->feeds);
    buffer_append(&ledger->feeds, backend_ids.data, backend_ids.size);
    review_ceilings(ledger);
}

void ledger_set_allowances(struct ledger *ledger, struct bytes allowances)
{
    buffer_release(&ledger->allowances);
    buffer_append(&ledger->allowances, allowances.data, allowances.size);
    review_ceilings(ledger);
}

void ledger_reread_rules(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->all_accounts) {
        struct account *account = CONTAINER_OF(link, struct account, in_ledger);
        account->rules = ledger->host->rules(ledger->context, &account->key);
        account->sweep_ns = 0;
        /* New settings may be the cure for what made logins fail. */
        account->open_ns = 0;
        seats_reread_rules(account);
        account_unsettle(account);
    }
    review_ceilings(ledger);
}

static bool is_complete(const struct ledger *ledger)
{
    return ledger->listed && ledger->awaited == 0;
}

static void settle_account(struct account *account)
{
    struct ledger *ledger = account->ledger;
    account->due_ns = NEVER;
    if (ledger->now_ns >= account->promised_until_ns)
        account->promised = 0;

    close_unwanted_stock(account);
    if (is_complete(ledger)) {
        settle_turns(account); /* first, so that a worker hears of a division before it gets a server */
        serve_askers(account);
        keep_warm(account);
        grant_pins(account);
        rehome_borrowed_lease(account);

        uint32_t excess = (uint32_t)greatest(surplus(account_active(account), account_size(account)),
                                             ceilings_excess(account));
        if (excess > 0)
            recall_from_all(account, excess);
    }

    ledger->host->account_settled(ledger->context, account);
    if (account_free_if_empty(account))
        return;
    if (account->due_ns == NEVER)
        heap_remove(&ledger->agenda, &account->in_agenda);
    else
        heap_put(&ledger->agenda, &account->in_agenda, greatest(account->due_ns, ledger->now_ns + 1));
}

uint64_t ledger_settle(struct ledger *ledger)
{
    if (ledger->now_ns >= ledger->evict_ns) {
        evict_clientless_pools(ledger);
        ledger->evict_ns =
            ledger->now_ns < ledger->evict_until_ns ? ledger->now_ns + EVICTION_INTERVAL_NS : NEVER;
    }

    struct heap_node *first = heap_first(&ledger->agenda);
    for (; first != NULL && first->key <= ledger->now_ns; first = heap_first(&ledger->agenda)) {
        heap_remove(&ledger->agenda, first);
        account_unsettle(CONTAINER_OF(first, struct account, in_agenda));
    }
    while (!list_is_empty(&ledger->unsettled)) {
        struct account *account =
            CONTAINER_OF(list_take_first(&ledger->unsettled), struct account, in_unsettled);
        settle_account(account);
    }

    first = heap_first(&ledger->agenda);
    return least(first != NULL ? first->key : NEVER, ledger->evict_ns);
}

/* A relayed lease that only its home has declared was in the last keeper's stock, or with a worker that has
 * died. One that only its borrower has declared has lost its home. */
static void drop_half_declared(struct account *account)
{
    LIST_EACH (link, &account->leases) {
        struct lease *lease = CONTAINER_OF(link, struct lease, in_account);
        if (lease->state == LEASE_UNCLAIMED)
            lease_close(lease, CLOSE_BUSY);
        else if ((lease->terms.flags & HERD_LEASE_RELAYED) && lease->home == NULL)
            lease_retire(lease);
    }
}

static void resume_if_complete(struct ledger *ledger)
{
    if (!is_complete(ledger))
        return;
    LIST_EACH (link, &ledger->all_accounts) {
        struct account *account = CONTAINER_OF(link, struct account, in_ledger);
        drop_half_declared(account);
        account_unsettle(account);
    }
}

void ledger_holder_joined(struct ledger *ledger, struct holder *holder, enum holder_past past)
{
    list_init(&holder->shares);
    holder->awaited = past == HOLDER_MAY_HOLD_LEASES;
    ledger->awaited += holder->awaited;
}

void ledger_holders_listed(struct ledger *ledger)
{
    ledger->listed = true;
    resume_if_complete(ledger);
}

void ledger_holder_declared(struct ledger *ledger, struct holder *holder)
{
    if (!holder->awaited)
        return;
    holder->awaited = false;
    ledger->awaited--;
    resume_if_complete(ledger);
}

static void share_leave(struct share *share)
{
    account_unsettle(share->account);
    share_set_standing(share, (struct standing){.held = share->standing.held});
    share_set_pins(share, 0, 0);
    share->pins_granted = 0;
    LIST_EACH (link, &share->seats)
        seat_free(CONTAINER_OF(link, struct seat, in_share));
    share->told_divided = false;
    share->unconfirmed = 0;
    share->can_open = false;
    share->present = false;
    share_free_if_void(share);
}

void ledger_holder_died(struct ledger *ledger, struct holder *holder)
{
    LIST_EACH (link, &holder->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_holder);
        share->present = true; /* or losing its last lease would free it */
        LIST_EACH (lease_link, &share->account->leases) {
            struct lease *lease = CONTAINER_OF(lease_link, struct lease, in_account);
            if (lease->share == share) {
                lease_close(lease, CLOSE_BUSY);
            } else if (lease->home == share) {
                lease_set_home(lease, NULL);
                lease_retire(lease);
            }
        }
        share_leave(share);
    }
    ledger_holder_declared(ledger, holder);
}

static struct share *share_for(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key)
{
    struct account *account = account_obtain(ledger, key);
    account_unsettle(account);
    return share_obtain(account, holder);
}

static struct share *known_share(struct ledger *ledger, struct holder *holder,
                                 const struct herd_pool_key *key)
{
    struct account *account = account_find(ledger, key);
    return account != NULL ? share_find(account, holder) : NULL;
}

void ledger_demand(struct ledger *ledger, struct holder *holder, const struct herd_demand *demand)
{
    struct share *share = share_for(ledger, holder, &demand->pool);
    share->can_open = true;
    share->since_ns = demand->since_ns != 0 ? least(demand->since_ns, ledger->now_ns) : ledger->now_ns;
    share->wait_ns = time_since(least(demand->sent_ns, ledger->now_ns), share->since_ns);
    share->heard_ns = ledger->now_ns;
    uint32_t grants_on_their_way = surplus(share->standing.held, demand->holding);
    share_set_wanted(share, surplus(least(demand->wanted, HERD_SLOT_CLIENTS), grants_on_their_way));
}

void ledger_claim(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key)
{
    struct share *share = known_share(ledger, holder, key);
    if (share == NULL || !share->offered)
        return;
    account_unsettle(share->account);
    close_unwanted_stock(share->account);
    if (is_complete(ledger))
        answer_claim(share);
    else
        share_end_offer(share);
}

struct lease *ledger_lease_of(const struct ledger *ledger, const struct holder *holder, uint64_t id)
{
    struct lease *lease = lease_find(ledger, id);
    return lease != NULL && lease->share != NULL && lease->share->holder == holder ? lease : NULL;
}

static void take_terms(struct lease *lease, const struct herd_lease *terms)
{
    uint32_t flags = (lease->terms.flags | terms->flags) & KEPT_FLAGS;
    lease->terms = *terms;
    lease->terms.pool = lease->account->key;
    lease->terms.flags = flags;
    lease->account->uses_tls = flags != 0;
    account_unsettle(lease->account);
}

void ledger_opened(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms)
{
    struct lease *lease = ledger_lease_of(ledger, holder, terms->id);
    if (lease == NULL)
        return;
    take_terms(lease, terms);
    lease_move(lease, LEASE_HELD, lease->share);
    lease->account->failures = 0;
}

/* Count a return against the share's recall, as the worker has. */
static void count_return(struct share *share)
{
    struct account *account = share->account;
    struct standing standing = share->standing;
    if (standing.recall_next > 0)
        standing.recall_next--;
    else if (standing.recall_idle > 0)
        standing.recall_idle--;
    /* Its queue has moved on since its last demand; without this it could win the lease straight back. */
    if (standing.wanted > 0)
        share->since_ns = greatest(share->since_ns, time_since(account->ledger->now_ns, share_wait(share)));
    share_set_standing(share, standing);
    account->promised = surplus(account->promised, 1);
}

struct lease *ledger_return(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms)
{
    struct lease *lease = ledger_lease_of(ledger, holder, terms->id);
    if (lease == NULL)
        return NULL;
    if (terms->flags & ~lease->terms.flags & HERD_LEASE_RELAYED)
        lease_set_home(lease, lease->share);
    take_terms(lease, terms);
    if (lease->terms.idle_since_ns == 0)
        lease->terms.idle_since_ns = ledger->now_ns;
    count_return(lease->share);
    lease_move(lease, LEASE_STOCKED, NULL);
    lease->account->sweep_ns = least(lease->account->sweep_ns, stock_deadline(lease));
    return lease;
}

/* If it has arrived, its new holder has declared it already, or is still awaited. */
static void disown(struct lease *lease)
{
    account_unsettle(lease->account);
    if (is_complete(lease->account->ledger))
        lease_close(lease, CLOSE_BUSY);
    else
        lease_move(lease, LEASE_UNCLAIMED, NULL);
}

void ledger_closed(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms,
                   struct bytes error)
{
    struct lease *lease = ledger_lease_of(ledger, holder, terms->id);
    if (terms->flags & HERD_LEASE_SENT_AWAY) {
        if (lease != NULL && lease->terms.moves == terms->moves)
            disown(lease);
        return;
    }
    if (lease == NULL) {
        ledger_reclaim(ledger, holder, terms->id);
        return;
    }
    account_unsettle(lease->account);
    if (lease->state == LEASE_OPENING)
        note_login_failure(lease, terms->flags & FAILURE_FLAGS, error);
    lease_close(lease, (terms->flags & HERD_LEASE_BUSY) ? CLOSE_BUSY : CLOSE_ABANDONED);
}

struct lease *ledger_holding(struct ledger *ledger, struct holder *holder, const struct herd_lease *terms)
{
    struct share *share = share_for(ledger, holder, &terms->pool);
    struct lease *lease = lease_find(ledger, terms->id);
    if (lease == NULL)
        lease = lease_create(share->account, terms->id);
    if (lease->account != share->account)
        return NULL;

    if (terms->flags & HERD_LEASE_LENT) {
        if (lease->home != NULL)
            return NULL;
        if (lease->state == LEASE_UNCLAIMED)
            take_terms(lease, terms);
        lease->terms.flags |= HERD_LEASE_RELAYED;
        lease_set_home(lease, share);
        return lease;
    }
    bool has_moved = lease->share != NULL && terms->moves > lease->terms.moves;
    if (lease->state != LEASE_UNCLAIMED && !has_moved)
        return NULL;
    take_terms(lease, terms);
    lease->granted_ns = ledger->now_ns;
    lease_move(lease, terms->server_pid != 0 ? LEASE_HELD : LEASE_OPENING, share);
    if (terms->flags & HERD_LEASE_RELAYED)
        share->account->rehome_ns = ledger->now_ns + REHOME_AFTER_NS;
    if (lease->must_close) {
        lease->must_close = false;
        lease_retire(lease);
    }
    return lease;
}

struct lease *ledger_inherit(struct ledger *ledger, const struct herd_lease *terms)
{
    if (lease_find(ledger, terms->id) != NULL)
        return NULL;
    struct lease *lease = lease_create(account_obtain(ledger, &terms->pool), terms->id);
    take_terms(lease, terms);
    lease->granted_ns = ledger->now_ns;
    return lease;
}

void ledger_lease_lingers(struct lease *lease)
{
    lease_close(lease, CLOSE_BUSY);
}

void ledger_reclaim(struct ledger *ledger, struct holder *holder, uint64_t id)
{
    struct lease *lease = lease_find(ledger, id);
    if (lease == NULL)
        return;
    /* It may be on its way home already. */
    const struct share *home = lease->home != NULL ? lease->home : lease->share;
    if (home != NULL && home->holder == holder) {
        account_unsettle(lease->account);
        lease_retire(lease);
    }
}

void ledger_leave(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key)
{
    struct share *share = known_share(ledger, holder, key);
    if (share != NULL)
        share_leave(share);
}

void ledger_pins(struct ledger *ledger, struct holder *holder, const struct herd_pins *pins)
{
    struct share *share = share_for(ledger, holder, &pins->pool);
    /* The worker counts more if a permit crossed its LEAVE, and reached the pool's next life. */
    share->pins_granted = greatest(share->pins_granted, pins->granted);
    uint32_t on_their_way = surplus(share->pins_granted, pins->granted);
    share_set_pins(share, (uint32_t)least(pins->held, HERD_SLOT_CLIENTS) + on_their_way,
                   surplus(least(pins->wanted, HERD_SLOT_CLIENTS), on_their_way));
}

void ledger_turns(struct ledger *ledger, struct holder *holder, const struct herd_turns *turns)
{
    /* A grant that has crossed a LEAVE is answered too, and must not bring the share back. */
    struct share *share = turns->held > 0 || turns->wanted > 0 ? share_for(ledger, holder, &turns->pool)
                                                               : known_share(ledger, holder, &turns->pool);
    if (share != NULL && share->present)
        take_turns_report(share, turns);
}

void ledger_crowded(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key)
{
    consider_dividing(share_for(ledger, holder, key));
}

void ledger_metering(struct ledger *ledger, struct holder *holder, const struct herd_pool_key *key)
{
    confirm_division(share_for(ledger, holder, key));
}

void ledger_evict(struct ledger *ledger)
{
    ledger->evict_ns = ledger->now_ns;
    ledger->evict_until_ns = ledger->now_ns + EVICTION_LASTS_NS;
}

void ledger_lease_spoiled(struct lease *lease)
{
    account_unsettle(lease->account);
    lease_close(lease, CLOSE_ABANDONED);
}

void ledger_lease_ended(struct lease *lease)
{
    struct account *account = lease->account;
    lease_free(lease);
    ceilings_have_room(account);
    account_unsettle(account);
}
