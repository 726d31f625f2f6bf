/* Whose turn it is in one pool. These are pure functions of the figures that they are given.
 *
 * A party is one or more applications with one share. Slow parties get turns in the order of how little they
 * have, for their weight. A transaction cannot be interrupted, so they leave room for quick parties, which
 * may have more turns than that room: they queue for it, and none holds it for long. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Averages over the last few seconds. */
struct usage {
    double servers;
    double uses; /* that end in a second */
};

/* `server_ns` and `uses` are those of the time that has passed. */
void usage_record(struct usage *usage, uint64_t elapsed_ns, uint64_t server_ns, uint64_t uses);

/* What decides the party of an application that no settings match. */
struct applicant {
    uint64_t name; /* these two are hashes */
    uint64_t host;
    uint32_t clients;
    struct usage usage;
};

/* The same number for those of one party. */
uint64_t fairness_party_of(const struct applicant *applicant);

struct party {
    double weight;
    uint64_t host; /* a hash; 0 if the settings name it */
    uint32_t reserved;
    uint32_t clients;
    uint32_t workers; /* that have any of them */
    uint32_t waiting;
    bool is_active;
    struct usage usage;

    uint32_t held; /* turns; after fairness_divide(), changed only through fairness_count() */
    bool is_quick; /* these two are set by fairness_divide() */
    double share;
};

struct division {
    uint32_t capacity;
    uint32_t reserved; /* by the settings, for parties that are here or not */
    uint32_t room;     /* for quick parties, beyond what is reserved */
    uint32_t active;   /* parties */
    bool has_slow;

    uint32_t unmetered; /* servers that any party may have taken without a turn; the caller sets it */
    uint32_t quick_held;
    uint32_t common_held; /* turns that no reservation covers */
    uint32_t slow_common_held;
};

/* The weights of a host's parties are lowered if it has many. */
struct division fairness_divide(struct party *parties, uint32_t count, uint32_t capacity, uint32_t reserved);

/* Whether the party may have another turn. */
bool fairness_admits(const struct division *division, const struct party *party);

/* Of those that may, the one with the least rank has it. */
double fairness_rank(const struct party *party);

void fairness_count(struct division *division, struct party *party, int32_t change);

/* Whether no one will miss the turns that the party leaves unused for a while. */
bool fairness_has_plenty(const struct division *division, const struct party *party);
