#include "pool/pool.h"

#include "base/clock.h"

static const uint64_t LINGER_NS = 5 * SECOND;
static const uint64_t CREDIT_NS = 20 * SECOND;

struct pool *pools_find(struct pools *pools, const struct herd_pool_key *key)
{
    TABLE_EACH_MATCH (node, &pools->by_key, hash_bytes(key, sizeof *key, 0)) {
        struct pool *pool = CONTAINER_OF(node, struct pool, node);
        if (memcmp(&pool->key, key, sizeof *key) == 0)
            return pool;
    }
    return NULL;
}

void pool_tidy_by(struct pool *pool, uint64_t deadline_ns)
{
    if (deadline_ns != UINT64_MAX)
        timer_ring_by(pool_loop(pool), &pool->tidy, deadline_ns);
}

void pool_keep_for(struct pool *pool, uint64_t duration_ns)
{
    if (pool->keep_until_ns < pool_now(pool) + duration_ns)
        pool->keep_until_ns = pool_now(pool) + duration_ns;
    if (pool_is_unused(pool))
        pool_tidy_by(pool, pool->keep_until_ns);
}

/* A leaky bucket. */
static bool can_afford(const struct pool *pool, uint64_t *debt_until_ns, uint64_t cost_ns)
{
    uint64_t now_ns = pool_now(pool);
    if (*debt_until_ns > now_ns + CREDIT_NS)
        return pool->rules.settings.shuffle;
    *debt_until_ns = (*debt_until_ns > now_ns ? *debt_until_ns : now_ns) + cost_ns;
    return true;
}

bool pool_can_afford_sequence_work(struct pool *pool)
{
    return can_afford(pool, &pool->sequence_debt_until_ns, SECOND / 50);
}

bool pool_can_afford_process(struct pool *pool)
{
    return can_afford(pool, &pool->process_debt_until_ns, SECOND / 5);
}

void pool_join(struct pool *pool)
{
    pool->entry->clients++;
}

void pool_part(struct pool *pool)
{
    pool->entry->clients--;
    pool_keep_for(pool, LINGER_NS);
}
