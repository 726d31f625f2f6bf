#include "pool/readers.h"

#include "base/clock.h"

static const uint64_t AVOIDED_NS = SECOND;

/* One of those that have been offered so far, each with a chance in proportion to its weight. */
struct draw {
    const struct herd_reader *reader;
    uint64_t load;
    bool is_ready;
};

static uint64_t load_of(const struct pool *pool)
{
    if (pool == NULL)
        return 0;
    const struct herd_pool_entry *entry = pool->entry;
    return (uint64_t)entry->servers + pool->unsettled_count + entry->waiting - entry->idle_servers;
}

static enum readiness readiness_of(struct pools *pools, uint64_t backend_id, const struct reader_wish *wish)
{
    enum readiness readiness =
        wish->needs != NULL ? positions_judge(pools, backend_id, wish->needs) : STANDBY_READY;
    return readiness == STANDBY_NEAR && !wish->may_wait ? STANDBY_FAR : readiness;
}

/* Of two that are drawn by weight, the one with less load for its weight wins. */
struct reader_choice readers_choose(struct pool *present, const struct reader_wish *wish)
{
    struct reader_choice choice = {.key = present->key, .has_candidates = true};
    if (wish->stays && present->rules.is_for_reads && pool_now(present) >= present->avoided_until_ns) {
        enum readiness readiness = readiness_of(present->pools, present->key.backend_id, wish);
        choice.is_ready = readiness == STANDBY_READY;
        if (readiness != STANDBY_FAR)
            return choice;
    }

    const struct herd_settings *settings = present->pools->process->settings;
    struct herd_list listed = snapshot_database(settings, present->key.database)->readers;
    const struct herd_reader *readers = snapshot_items(settings, listed);
    struct draw draws[2] = {{0}};
    uint64_t total_weight = 0;
    choice.has_candidates = false;
    for (const struct herd_reader *reader = readers; reader < readers + listed.count; reader++) {
        choice.key.backend_id = reader->backend_id;
        const struct pool *pool = pools_find(present->pools, &choice.key);
        if (pool != NULL && pool_now(pool) < pool->avoided_until_ns)
            continue;
        choice.has_candidates = true;
        enum readiness readiness = readiness_of(present->pools, reader->backend_id, wish);
        total_weight += readiness != STANDBY_FAR ? reader->weight : 0;
        for (size_t i = 0; i < COUNT_OF(draws) && readiness != STANDBY_FAR; i++) {
            if (hash_bytes(reader, sizeof *reader, (uint64_t)wish->lot << 1 | i) % total_weight <
                reader->weight)
                draws[i] = (struct draw){reader, load_of(pool), readiness == STANDBY_READY};
        }
    }
    choice.key.backend_id = 0;
    if (draws[0].reader == NULL || draws[1].reader == NULL)
        return choice;
    const struct draw *best =
        &draws[draws[1].load * draws[0].reader->weight < draws[0].load * draws[1].reader->weight];
    choice.key.backend_id = best->reader->backend_id;
    choice.is_ready = best->is_ready;
    return choice;
}

void readers_avoid(struct pool *pool)
{
    pool->avoided_until_ns = pool_now(pool) + AVOIDED_NS;
    pool_keep_for(pool, AVOIDED_NS);
}
