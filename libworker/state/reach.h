/* The catalog's entries that a client's statements have reached on one server, and which version of each was
 * known then. What they did is settled only once a check, begun after they ended, has confirmed the entries.
 */
#pragma once
#include "state/catalog.h"

enum {
    REACH_MAX = 8192
};

struct reached {
    struct catalog_entry *entry;
    uint32_t version;
};

/* Zeroed, it is empty. */
struct reach {
    struct reached *items; /* in the order of their coming */
    uint16_t *index;       /* open addressing, twice as large: a position plus one, or 0 */
    uint32_t count;
    uint32_t capacity;
    bool overflowed;
    uint64_t needs_check_after; /* a stamp */
    struct link link;           /* in its catalog's `unverified` */
};

/* Add what a statement leads to. */
void reach_add(struct reach *reach, struct catalog *catalog, struct effects effects);

/* Add what its entries have since been found to lead to. */
void reach_complete(struct reach *reach, struct catalog *catalog);

static inline bool reach_lacks_check(const struct reach *reach, const struct catalog_entry *entry)
{
    return entry->checked <= reach->needs_check_after || entry->is_stale;
}

bool reach_is_confirmed(const struct reach *reach);

/* Keeps a little memory for its next use, which reach_release() frees too. */
void reach_clear(struct reach *reach);
void reach_release(struct reach *reach);
