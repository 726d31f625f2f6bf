/* Giving up a slot's pool entries. Private to board/.
 *
 * An entry without a key is nameless. A slot's first such entry holds the counters of all the keys that the
 * slot has forgotten, so that sums over the board do not fall. Any later one is vacant. */
#pragma once
#include <stdbool.h>
#include <string.h>

#include "shared/mapping.h"

/* Both hold nothing but uint64_t. */
static inline void add_words(void *sums, const void *terms, size_t size)
{
    for (size_t offset = 0; offset + sizeof(uint64_t) <= size; offset += sizeof(uint64_t)) {
        uint64_t sum = 0;
        uint64_t term = 0;
        memcpy(&sum, (char *)sums + offset, sizeof sum);
        memcpy(&term, (const char *)terms + offset, sizeof term);
        sum += term;
        memcpy((char *)sums + offset, &sum, sizeof sum);
    }
}

static inline bool pool_entry_is_nameless(const struct herd_pool_entry *entry)
{
    return !entry->in_use && entry->key.user[0] == '\0';
}

/* `entry` is one of the `count` at `pools`, and is not in use. */
static inline void pool_entry_forget(struct herd_pool_entry *pools, uint32_t count,
                                     struct herd_pool_entry *entry)
{
    struct herd_pool_entry *first = pools;
    while (first < pools + count && !pool_entry_is_nameless(first))
        first++;
    memset(&entry->key, 0, sizeof entry->key);
    if (first == pools + count || first == entry)
        return;
    struct herd_pool_entry *holder = first < entry ? first : entry;
    struct herd_pool_entry *vacant = first < entry ? entry : first;
    struct herd_pool_counters counters = vacant->counters;
    memset(&vacant->counters, 0, sizeof vacant->counters);
    add_words(&holder->counters, &counters, sizeof counters);
}

/* A client can make up any number of databases, so a pool that has never served leaves no name behind. */
static inline void pool_entry_release(struct herd_pool_entry *pools, uint32_t count,
                                      struct herd_pool_entry *entry)
{
    const struct herd_pool_counters *counters = &entry->counters;
    entry->in_use = 0;
    pool_entry_zero_gauges(entry);
    if (counters->logins == 0 && counters->handovers == 0 && counters->queries == 0)
        pool_entry_forget(pools, count, entry);
}
