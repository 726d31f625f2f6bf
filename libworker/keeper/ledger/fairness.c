#include "keeper/ledger/fairness.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum {
    OWN_SHARE_CLIENTS = 3,
    SHARES_OF_A_HOST = 3,
    ROOM_CAPACITY_MIN = 3, /* in a smaller pool, one server is not a little */
    SPREAD_ROOM_PART = 5,
    TURNS_WITHOUT_ROOM = 8
};

static const double MEMORY_SECONDS = 2;

/* A party is quick if its transactions take no longer than the first on average, and never past the second.
 */
static const double ALWAYS_QUICK_SECONDS = 0.01;
static const double NEVER_QUICK_SECONDS = 0.25;

/* Room is enough if all of a party's clients, coming at once, would be served in this time. */
static const double BURST_SECONDS = 0.02;

void usage_record(struct usage *usage, uint64_t elapsed_ns, uint64_t server_ns, uint64_t uses)
{
    double seconds = MEMORY_SECONDS + (double)elapsed_ns / 1e9;
    usage->servers = (usage->servers * MEMORY_SECONDS + (double)server_ns / 1e9) / seconds;
    usage->uses = (usage->uses * MEMORY_SECONDS + (double)uses) / seconds;
}

/* How long it keeps a server, by Little's law. It is infinite until a use has ended. */
static double hold_seconds(struct usage usage)
{
    return usage.uses > 0 ? usage.servers / usage.uses : INFINITY;
}

/* A name for each connection, or for each statement, must not multiply a program's share. So a host's small
 * applications share one, and those of them that are known to be quick another. */
uint64_t fairness_party_of(const struct applicant *applicant)
{
    if (applicant->clients >= OWN_SHARE_CLIENTS)
        return applicant->name;
    return applicant->host * 2 + (hold_seconds(applicant->usage) <= 4 * ALWAYS_QUICK_SECONDS);
}

static int by_host(const void *left, const void *right)
{
    uint64_t one = (*(struct party *const *)left)->host;
    uint64_t other = (*(struct party *const *)right)->host;
    return (one > other) - (one < other);
}

/* Nor may a name for every few connections. */
static void limit_hosts(struct party *parties, uint32_t count)
{
    struct party **unlisted = (struct party **)memory_zeroed((count + 1) * sizeof(struct party *));
    uint32_t found = 0;
    for (struct party *party = parties; party < parties + count; party++) {
        if (party->host != 0 && party->is_active)
            unlisted[found++] = party;
    }
    qsort((void *)unlisted, found, sizeof(struct party *), by_host);
    for (uint32_t first = 0, end = 0; first < found; first = end) {
        while (end < found && unlisted[end]->host == unlisted[first]->host)
            end++;
        for (uint32_t i = first; i < end; i++)
            unlisted[i]->weight = fmin(1, (double)SHARES_OF_A_HOST / (end - first));
    }
    free((void *)unlisted);
}

/* Quick parties queue behind each other, so they must be alike, and unlike the slowest. */
static double quick_seconds(const struct party *parties, uint32_t count)
{
    double quickest = INFINITY;
    double slowest = 0;
    for (const struct party *party = parties; party < parties + count; party++) {
        if (party->is_active && hold_seconds(party->usage) > 0) {
            quickest = fmin(quickest, hold_seconds(party->usage));
            slowest = fmax(slowest, hold_seconds(party->usage));
        }
    }
    return fmax(ALWAYS_QUICK_SECONDS, fmin(fmin(4 * quickest, slowest / 2), NEVER_QUICK_SECONDS));
}

/* The sums of the active quick parties' figures, less what their reservations cover. */
struct need {
    double load; /* servers in use, and clients that wait */
    double burst;
    double clients;
    double workers;
    double share;
};

static void add_need(struct need *need, const struct party *party)
{
    double clients = fmax(party->clients, 1); /* it may connect anew for each transaction */
    double burst = clients * hold_seconds(party->usage) / BURST_SECONDS;
    if (party->reserved >= fmin(clients, burst))
        return;
    need->load += fmax(party->usage.servers + party->waiting - party->reserved, 0);
    need->burst += burst - party->reserved;
    need->clients += clients - party->reserved;
    need->workers += party->workers;
    need->share += fmax(party->share - party->reserved, 0);
}

static uint32_t room_for(struct need need, uint32_t unreserved)
{
    if (need.clients == 0 || need.share == 0 || unreserved < ROOM_CAPACITY_MIN)
        return 0;
    double with_headroom = need.load + 2 * sqrt(need.load);
    /* A server that has to go from worker to worker for each transaction is slow to come. */
    double for_spread = fmin(need.workers, floor((double)unreserved / SPREAD_ROOM_PART));
    double room = ceil(fmax(fmin(with_headroom, need.burst), for_spread));
    double most = fmin(fmin(need.clients, round(need.share)), unreserved - 1);
    return (uint32_t)fmax(fmin(room, most), 1);
}

static uint32_t uncovered(const struct party *party)
{
    return party->held > party->reserved ? party->held - party->reserved : 0;
}

static void add_held(struct division *division, const struct party *party, uint32_t sign)
{
    division->quick_held += sign * (party->is_quick ? party->held : 0);
    division->common_held += sign * uncovered(party);
    division->slow_common_held += sign * (party->is_quick ? 0 : uncovered(party));
}

struct division fairness_divide(struct party *parties, uint32_t count, uint32_t capacity, uint32_t reserved)
{
    /* A pool that is smaller than most must still serve everyone. */
    struct division division = {.capacity = capacity,
                                .reserved = reserved < capacity ? reserved : capacity - 1};
    limit_hosts(parties, count);
    double weights = 0;
    for (const struct party *party = parties; party < parties + count; party++)
        weights += party->is_active ? party->weight : 0;

    double quick = quick_seconds(parties, count);
    struct need need = {0};
    for (struct party *party = parties; party < parties + count; party++) {
        party->is_quick = hold_seconds(party->usage) <= quick;
        party->share =
            (double)capacity * party->weight / (party->is_active ? weights : weights + party->weight);
        division.active += party->is_active;
        division.has_slow |= party->is_active && !party->is_quick;
        add_held(&division, party, 1);
        if (party->is_active && party->is_quick)
            add_need(&need, party);
    }
    division.room = room_for(need, capacity - division.reserved);
    return division;
}

bool fairness_admits(const struct division *division, const struct party *party)
{
    uint32_t unreserved = division->capacity - division->reserved;
    if (party->held < party->reserved)
        return true;
    if (division->reserved > 0 && division->common_held >= unreserved)
        return false;
    /* With no room, quick transactions go in lots between the slow ones. */
    if (party->is_quick && division->has_slow && division->room == 0 && party->held < TURNS_WITHOUT_ROOM)
        return true;
    /* Its next transactions may be slow ones, so the last turn is for a party that is below its share. */
    bool leaves_one = division->active > 1 && unreserved >= ROOM_CAPACITY_MIN;
    if (party->is_quick)
        return party->held < party->share ||
               division->quick_held + division->unmetered + leaves_one < division->capacity;
    return division->slow_common_held + division->unmetered + division->room < unreserved;
}

/* Turns come in whole numbers, and past use evens out the fractions. It counts for little, so that a newcomer
 * is owed little. It fades, so a party that has nothing comes first in the end, whatever its weight. */
double fairness_rank(const struct party *party)
{
    if (party->held < party->reserved)
        return -1;
    double use = party->held == 0 ? 1.5 * party->usage.servers : party->held + 0.5 + party->usage.servers / 4;
    return use / party->weight;
}

void fairness_count(struct division *division, struct party *party, int32_t change)
{
    add_held(division, party, UINT32_MAX);
    party->held += (uint32_t)change;
    add_held(division, party, 1);
}

bool fairness_has_plenty(const struct division *division, const struct party *party)
{
    uint32_t unreserved = division->capacity - division->reserved;
    if (party->is_quick && division->reserved == 0)
        return 2 * division->quick_held <= division->capacity;
    return 2 * (division->common_held + division->room) <= unreserved;
}
