/* When a pool is divided among its applications, and the granting of their turns. */
#include "keeper/ledger/policy.h"

static const uint64_t REVIEW_NS = 50 * MILLISECOND;
static const uint64_t REVIEW_MIN_NS = MILLISECOND; /* and as much again for each SEATS_PER_MILLISECOND */
static const uint64_t SEATS_PER_MILLISECOND = 200;

/* Bursts come again, and dividing a pool may be too late for the first moment of one. */
static const uint64_t STAYS_DIVIDED_NS = 30 * SECOND;

static const uint64_t SLICE_NS = 20 * MILLISECOND;
static const uint64_t LONG_SLICE_NS = 100 * MILLISECOND;

static void review_soon(struct turns *turns)
{
    uint64_t pause_ns = REVIEW_MIN_NS * (1 + turns->seat_count / SEATS_PER_MILLISECOND);
    turns->review_ns = least(turns->review_ns, turns->reviewed_ns + pause_ns);
}

void take_turns_report(struct share *share, const struct herd_turns *report)
{
    char name[HERD_NAME_SIZE];
    name_copy(name, sizeof name, report->application);
    struct seat *seat =
        report->held > 0 || report->wanted > 0 ? seat_obtain(share, name) : seat_find(share, name);
    if (seat == NULL || report->serial < seat->serial)
        return;
    /* The turn that a newcomer gives back may show it to be quick, and so be its room. */
    if (seat->party == NULL || (report->held < seat->held && seat->party->usage.uses == 0))
        review_soon(&share->account->turns);
    seat->since_ns = least(report->since_ns, share->account->ledger->now_ns);
    seat_set_turns(seat, (uint32_t)least(report->held, HERD_SLOT_CLIENTS),
                   (uint32_t)least(report->wanted, HERD_SLOT_CLIENTS));
    account_unsettle(share->account);
}

void consider_dividing(struct share *share)
{
    struct account *account = share->account;
    share->asks_if_divided = true;
    account->turns.owes_answer = true;
    if (is_full(account))
        account->turns.contended_ns = account->ledger->now_ns;
}

void confirm_division(struct share *share)
{
    struct turns *turns = &share->account->turns;
    review_soon(turns);
    if (share->unconfirmed > 0) {
        share->unconfirmed--;
    } else { /* the order crossed its LEAVE, and reached the pool's next life */
        share->asks_if_divided = true;
        turns->owes_answer = true;
    }
}

static bool meters_all(const struct account *account)
{
    return account->turns.is_divided || account->rules.reserved_servers > 0;
}

static bool pool_admits(const struct seat *seat)
{
    const struct account *account = seat->share->account;
    if (meters_all(account))
        return seat->party != NULL && fairness_admits(&account->turns.division, seat->party);
    /* A turn spent in the queue of a full pool would be lost to the application's clients in other pools. */
    return seat->cap == NULL || (seat->party != NULL && seat->party->held < account->turns.division.capacity);
}

/* Its clients in other pools come first if they have waited longer, unless their own pools hold them up. */
static bool cap_admits(const struct seat *seat)
{
    if (seat->cap == NULL)
        return true;
    uint32_t left = surplus(seat->rules.max_servers, seat->cap->held);
    for (struct link *link = seat->cap->asking.next; link != &seat->cap->asking && left > 0;
         link = link->next) {
        const struct seat *other = CONTAINER_OF(link, struct seat, in_cap);
        if (other->share->account != seat->share->account && other->since_ns < seat->since_ns &&
            pool_admits(other))
            left--;
    }
    return left > 0;
}

static double rank_of(const struct seat *seat)
{
    return seat->party != NULL ? fairness_rank(seat->party) : 0;
}

static bool comes_before(const struct seat *seat, const struct seat *other)
{
    return rank_of(seat) != rank_of(other) ? rank_of(seat) < rank_of(other)
                                           : seat->since_ns < other->since_ns;
}

static struct seat *next_in_turn(const struct turns *turns)
{
    struct seat *next = NULL;
    LIST_EACH (link, &turns->asking) {
        struct seat *seat = CONTAINER_OF(link, struct seat, in_asking);
        if (pool_admits(seat) && (next == NULL || comes_before(seat, next)) && cap_admits(seat))
            next = seat;
    }
    return next;
}

static bool has_plenty(const struct seat *seat)
{
    const struct account *account = seat->share->account;
    const struct division *division = &account->turns.division;
    if (seat->cap != NULL && 2 * seat->cap->held > seat->rules.max_servers)
        return false;
    if (meters_all(account))
        return fairness_has_plenty(division, seat->party);
    return seat->cap == NULL || 2 * seat->party->held <= division->capacity;
}

static void send_grant(struct seat *seat)
{
    struct account *account = seat->share->account;
    bool is_wanted =
        !list_is_empty(&account->turns.asking) || (seat->cap != NULL && !list_is_empty(&seat->cap->asking));
    struct herd_turn_grant grant = {.pool = account->key,
                                    .count = seat->granting,
                                    .may_idle = has_plenty(seat) || !is_wanted,
                                    .slice_ns = has_plenty(seat) ? LONG_SLICE_NS : SLICE_NS,
                                    .serial = ++account->ledger->turn_serial};
    memcpy(grant.application, seat->name, sizeof grant.application);
    seat->serial = grant.serial;
    seat->granting = 0;
    share_order(seat->share, HERD_LEASE_GRANT_TURNS, BODY_OF(grant), (struct bytes){0});
}

static void grant_turns(struct account *account)
{
    struct buffer granted = {0}; /* seats */
    for (struct seat *seat = NULL; (seat = next_in_turn(&account->turns)) != NULL;) {
        if (seat->granting++ == 0)
            buffer_append(&granted, (const void *)&seat, sizeof(struct seat *));
        /* Its next waiter's time is guessed: evenly between the first one's and now. */
        seat->since_ns += time_since(account->ledger->now_ns, seat->since_ns) / seat->wanted;
        seat_set_turns(seat, seat->held + 1, seat->wanted - 1);
    }
    for (size_t at = 0; at < buffer_size(&granted); at += sizeof(struct seat *)) {
        struct seat *seat = NULL;
        memcpy((void *)&seat, buffer_data(&granted) + at, sizeof(struct seat *));
        send_grant(seat);
    }
    buffer_release(&granted);
}

static bool was_lately_contended(const struct account *account)
{
    uint64_t contended_ns = account->turns.contended_ns;
    return contended_ns != 0 && time_since(account->ledger->now_ns, contended_ns) < STAYS_DIVIDED_NS;
}

static void review(struct account *account)
{
    struct turns *turns = &account->turns;
    uint64_t now_ns = account->ledger->now_ns;
    review_parties(account);
    turns->reviewed_ns = now_ns;
    turns->review_ns = now_ns + REVIEW_NS;
    turns->is_divided = turns->division.active > 1 && was_lately_contended(account);
    LIST_EACH (link, &account->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_account);
        if (share->present && (share->asks_if_divided || share->told_divided != turns->is_divided)) {
            share_order_for_pool(share, turns->is_divided ? HERD_LEASE_DIVIDED : HERD_LEASE_UNDIVIDED);
            share->unconfirmed += turns->is_divided;
        }
        if (turns->is_divided && share->unconfirmed > 0)
            turns->division.unmetered += share->standing.held;
        share->told_divided = share->present && turns->is_divided;
        share->asks_if_divided = false;
    }
    turns->owes_answer = false;
}

/* Those that the pool's own size or ceilings hold up. */
static void note_waiters(struct account *account)
{
    uint64_t now_ns = account->ledger->now_ns;
    LIST_EACH (link, &account->turns.asking) {
        struct seat *seat = CONTAINER_OF(link, struct seat, in_asking);
        if (!pool_admits(seat)) {
            account->turns.contended_ns = now_ns;
            if (account->total < account_size(account))
                tell_if_full(seat->share);
        }
        if (time_since(now_ns, seat->since_ns) >= LONG_WAIT_NS)
            check_on_holders(account);
    }
    struct ceiling *ceiling = list_is_empty(&account->turns.asking) ? NULL : ceiling_in_the_way(account);
    if (ceiling != NULL)
        ceiling_ask_for_more(account->ledger, ceiling);
}

void settle_turns(struct account *account)
{
    struct turns *turns = &account->turns;
    uint64_t now_ns = account->ledger->now_ns;
    /* Once the last connection has been given out, it is too late to keep room. */
    bool is_contended = account->askers.count > 0 &&
                        ((uint64_t)account->sums.held + account->sums.wanted >= account_size(account) ||
                         (list_is_empty(&account->stock) && is_full(account)));
    bool is_news = is_contended && !was_lately_contended(account);
    if (is_contended)
        turns->contended_ns = now_ns;
    if (!is_contended && !turns->is_divided && !turns->owes_answer && list_is_empty(&turns->asking))
        return;

    /* A worker that is new to the pool must hear that it is divided. */
    const struct share *asker = account_first_asker(account);
    bool is_due = now_ns >= turns->review_ns || is_news || turns->owes_answer ||
                  (asker != NULL && turns->is_divided && !asker->told_divided);
    if (is_due)
        review(account);
    grant_turns(account);
    if (is_due)
        note_waiters(account);
    if (turns->seat_count > 0)
        account_revisit(account, turns->review_ns);
}
