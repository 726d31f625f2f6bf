/* The books of applications: the turns that each holds and wants in each share, and their totals. */
#include <stdlib.h>

#include "keeper/ledger/policy.h"

static uint64_t seat_hash(const struct share *share, const char *name)
{
    return hash_bytes(name, strlen(name), share->node.hash);
}

struct seat *seat_find(const struct share *share, const char *name)
{
    TABLE_EACH_MATCH (node, &share->account->ledger->seats, seat_hash(share, name)) {
        struct seat *seat = CONTAINER_OF(node, struct seat, node);
        if (seat->share == share && strcmp(seat->name, name) == 0)
            return seat;
    }
    return NULL;
}

static void set_asking(struct link *list, struct link *link, bool is_asking)
{
    if (!is_asking)
        list_remove(link);
    else if (!link_is_listed(link))
        list_append(list, link);
}

static void wake_askers(const struct cap *cap)
{
    LIST_EACH (link, &cap->asking)
        account_unsettle(CONTAINER_OF(link, struct seat, in_cap)->share->account);
}

void seat_set_turns(struct seat *seat, uint32_t held, uint32_t wanted)
{
    struct turns *turns = &seat->share->account->turns;
    int32_t change = (int32_t)(held - seat->held);
    bool makes_way = held < seat->held || (wanted == 0 && seat->wanted > 0);
    seat->held = held;
    seat->wanted = wanted;
    set_asking(&turns->asking, &seat->in_asking, wanted > 0);
    if (seat->party != NULL)
        fairness_count(&turns->division, seat->party, change);
    if (seat->cap == NULL)
        return;
    seat->cap->held += (uint32_t)change;
    set_asking(&seat->cap->asking, &seat->in_cap, wanted > 0);
    if (makes_way)
        wake_askers(seat->cap);
}

static void join_cap(struct seat *seat)
{
    struct ledger *ledger = seat->share->account->ledger;
    seat->rules = ledger->host->application_rules(ledger->context, seat->name);
    if (seat->rules.max_servers == 0)
        return;
    struct table_node *node = table_find(&ledger->caps, seat->rules.id);
    if (node == NULL) {
        struct cap *cap = memory_zeroed(sizeof *cap);
        list_init(&cap->asking);
        node = &cap->node;
        table_insert(&ledger->caps, node, seat->rules.id);
    }
    seat->cap = CONTAINER_OF(node, struct cap, node);
    seat->cap->seats++;
}

/* It must hold and want nothing. */
static void leave_cap(struct seat *seat)
{
    if (seat->cap != NULL && --seat->cap->seats == 0) {
        table_remove(&seat->share->account->ledger->caps, &seat->cap->node);
        free(seat->cap);
    }
    seat->cap = NULL;
}

struct seat *seat_obtain(struct share *share, const char *name)
{
    struct seat *seat = seat_find(share, name);
    if (seat != NULL)
        return seat;
    seat = memory_zeroed(sizeof *seat);
    seat->share = share;
    memcpy(seat->name, name, sizeof seat->name);
    join_cap(seat);
    list_append(&share->seats, &seat->in_share);
    table_insert(&share->account->ledger->seats, &seat->node, seat_hash(share, name));
    share->account->turns.seat_count++;
    return seat;
}

void seat_free(struct seat *seat)
{
    struct account *account = seat->share->account;
    seat_set_turns(seat, 0, 0);
    leave_cap(seat);
    list_remove(&seat->in_share);
    table_remove(&account->ledger->seats, &seat->node);
    account->turns.seat_count--;
    free(seat);
}

void seats_reread_rules(struct account *account)
{
    LIST_EACH (link, &account->shares) {
        LIST_EACH (seat_link, &CONTAINER_OF(link, struct share, in_account)->seats) {
            struct seat *seat = CONTAINER_OF(seat_link, struct seat, in_share);
            uint32_t held = seat->held;
            uint32_t wanted = seat->wanted;
            seat_set_turns(seat, 0, 0);
            leave_cap(seat);
            join_cap(seat);
            seat_set_turns(seat, held, wanted);
        }
    }
    account->turns.review_ns = 0;
}
