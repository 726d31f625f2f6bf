/* From the board's figures for each application and worker to the parties that fairness.c deals with. */
#include <stdlib.h>

#include "keeper/ledger/policy.h"
#include "shared/board.h"

/* How an application uses servers is remembered for this long after it last did. */
static const uint64_t REMEMBERED_NS = 30 * SECOND;

static bool was_active_within(const struct herd_application_entry *entry, uint64_t now_ns, uint64_t span_ns)
{
    return entry->servers > 0 || entry->waiting > 0 ||
           (entry->changed_ns != 0 && time_since(now_ns, entry->changed_ns) < span_ns);
}

static void observe_seat(struct seat *seat, struct herd_application_entry entry, uint64_t now_ns)
{
    entry.server_ns = application_server_ns(&entry, now_ns);
    /* At first sight its whole past counts as one use, which is enough to tell how long they take. */
    if (seat->seen_ns == 0 || entry.uses < seat->seen.uses) {
        usage_record(&seat->usage, 0, entry.server_ns / greatest(entry.uses, 1), entry.uses > 0);
    } else {
        entry.server_ns = greatest(entry.server_ns, seat->seen.server_ns); /* it may be half written */
        usage_record(&seat->usage, now_ns - seat->seen_ns, entry.server_ns - seat->seen.server_ns,
                     entry.uses - seat->seen.uses);
    }
    seat->seen = entry;
    seat->seen_ns = now_ns;
}

static void observe_share(struct share *share)
{
    const struct ledger *ledger = share->account->ledger;
    struct application_list list = ledger->host->applications(ledger->context, share);
    for (uint32_t i = 0; i < list.count; i++) {
        if (list.entries[i].pool != list.pool ||
            !was_active_within(&list.entries[i], ledger->now_ns, REMEMBERED_NS))
            continue;
        struct herd_application_entry entry = list.entries[i];
        entry.name[HERD_NAME_SIZE - 1] = '\0';
        observe_seat(seat_obtain(share, entry.name), entry, ledger->now_ns);
    }
    LIST_EACH (link, &share->seats) {
        struct seat *seat = CONTAINER_OF(link, struct seat, in_share);
        if (seat->seen_ns != ledger->now_ns && seat->held == 0 && seat->wanted == 0)
            seat_free(seat);
    }
}

static int by_party_id(const void *left, const void *right)
{
    uint64_t one = (*(struct seat *const *)left)->party_id;
    uint64_t other = (*(struct seat *const *)right)->party_id;
    return (one > other) - (one < other);
}

/* How many seats, from the first, have its id. */
static uint32_t run_length(struct seat *const *seats, uint32_t count)
{
    uint32_t length = 1;
    while (length < count && seats[length]->party_id == seats[0]->party_id)
        length++;
    return length;
}

static struct party sum_of(struct seat *const *seats, uint32_t count, uint64_t now_ns)
{
    struct party party = {.weight = seats[0]->rules.weight,
                          .host = seats[0]->rules.id == 0 ? seats[0]->seen.host | 1ULL << 32 : 0,
                          .reserved = seats[0]->rules.reserved_servers};
    for (uint32_t i = 0; i < count; i++) {
        const struct seat *seat = seats[i];
        bool is_active = seat->wanted > 0 || was_active_within(&seat->seen, now_ns, ACTIVE_WITHIN_NS);
        party.is_active |= is_active;
        party.clients += seat->seen.clients;
        party.workers += is_active && seat->seen.clients > 0;
        party.waiting += seat->seen.waiting;
        party.held += seat->held;
        party.usage.servers += seat->usage.servers;
        party.usage.uses += seat->usage.uses;
    }
    return party;
}

/* Their ids are those of their names, and become those of their parties. */
static void choose_party(struct seat *const *seats, uint32_t count, uint64_t now_ns)
{
    struct party sum = sum_of(seats, count, now_ns);
    struct applicant applicant = {seats[0]->party_id, seats[0]->seen.host, sum.clients, sum.usage};
    uint64_t id = seats[0]->rules.id != 0 ? seats[0]->rules.id : fairness_party_of(&applicant);
    for (uint32_t i = 0; i < count; i++)
        seats[i]->party_id = id;
}

void review_parties(struct account *account)
{
    struct turns *turns = &account->turns;
    uint64_t now_ns = account->ledger->now_ns;
    LIST_EACH (link, &account->shares) {
        struct share *share = CONTAINER_OF(link, struct share, in_account);
        if (share->present)
            observe_share(share);
    }

    struct seat **seats = (struct seat **)memory_zeroed((turns->seat_count + 1) * sizeof(struct seat *));
    uint32_t count = 0;
    LIST_EACH (link, &account->shares) {
        LIST_EACH (seat_link, &CONTAINER_OF(link, struct share, in_account)->seats) {
            struct seat *seat = CONTAINER_OF(seat_link, struct seat, in_share);
            seat->party_id = hash_bytes(seat->name, strlen(seat->name), 0);
            seats[count++] = seat;
        }
    }
    qsort((void *)seats, count, sizeof(struct seat *), by_party_id);
    for (uint32_t at = 0, length = 0; at < count; at += length) {
        length = run_length(seats + at, count - at);
        choose_party(seats + at, length, now_ns);
    }

    qsort((void *)seats, count, sizeof(struct seat *), by_party_id);
    turns->parties = memory_resize(turns->parties, (count + 1) * sizeof *turns->parties);
    uint32_t parties = 0;
    for (uint32_t at = 0, length = 0; at < count; at += length, parties++) {
        length = run_length(seats + at, count - at);
        turns->parties[parties] = sum_of(seats + at, length, now_ns);
        for (uint32_t i = at; i < at + length; i++)
            seats[i]->party = &turns->parties[parties];
    }
    free((void *)seats);
    turns->division =
        fairness_divide(turns->parties, parties, account_capacity(account), account->rules.reserved_servers);
}
