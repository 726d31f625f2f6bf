#include "pool/demand.h"

#include "base/clock.h"

/* A worker with connections of its own will mostly have one free sooner than the keeper could find another.
 */
static const uint64_t FIRST_ASK_DELAY_NS = MILLISECOND;
static const uint64_t REFRESH_NS = 10 * MILLISECOND;

/* A pool that has to settle servers for its waiters more than 100 times a second is better off with more. */
static const uint64_t SETTLING_COST_NS = 10 * MILLISECOND;
static const uint64_t SETTLING_CREDIT_NS = 50 * MILLISECOND;

void demand_count_settling(struct pool *pool)
{
    uint64_t now_ns = pool_now(pool);
    if (pool->settling_debt_until_ns < now_ns)
        pool->settling_debt_until_ns = now_ns;
    if (pool->settling_debt_until_ns < now_ns + 2 * SETTLING_CREDIT_NS)
        pool->settling_debt_until_ns += SETTLING_COST_NS;
}

uint32_t demand_wanted(const struct pool *pool)
{
    bool awaits_settling = pool->settling_debt_until_ns < pool_now(pool) + SETTLING_CREDIT_NS &&
                           pool_now(pool) < pool->entry->waiting_since_ns + REFRESH_NS;
    uint32_t coming = pool->opening + (awaits_settling ? pool->unsettled_count : 0);
    uint32_t waiting = pool->entry->waiting;
    return waiting > coming && pool_is_open(pool) ? waiting - coming : 0;
}

void demand_send(struct pool *pool)
{
    if (pool->key.backend_id == 0)
        return;
    struct herd_demand demand = {.pool = pool->key,
                                 .wanted = demand_wanted(pool),
                                 .holding = pool->entry->servers,
                                 .sent_ns = pool_now(pool)};
    demand.since_ns = demand.wanted > 0 ? pool->entry->waiting_since_ns : 0;
    pool->demanded = demand.wanted;
    pool->demanded_since_ns = demand.since_ns;
    mailbox_post(pool->pools->keeper, HERD_LEASE_DEMAND, BODY_OF(demand));
}

static void send_if_changed(struct pool *pool)
{
    uint32_t wanted = demand_wanted(pool);
    if (wanted != pool->demanded || (wanted > 0 && pool->entry->waiting_since_ns != pool->demanded_since_ns))
        demand_send(pool);
}

static void on_task(struct task *task)
{
    send_if_changed(CONTAINER_OF(task, struct pool, demand_task));
}

void demand_refresh(struct pool *pool)
{
    send_if_changed(pool);
    if ((pool->demanded > 0 || pool->unsettled_count * pool->entry->waiting > 0) && pool_has_connection(pool))
        timer_start(pool_loop(pool), &pool->demand_timer, pool_now(pool) + REFRESH_NS);
}

void demand_review(struct pool *pool)
{
    if (pool->entry->waiting == 0 && pool->demanded == 0)
        return;
    if (!pool_has_connection(pool))
        task_schedule(pool_loop(pool), &pool->demand_task);
    else if (!timer_is_running(&pool->demand_timer))
        timer_start(pool_loop(pool), &pool->demand_timer, pool_now(pool) + FIRST_ASK_DELAY_NS);
}

void demand_init(struct pool *pool, void (*expired)(struct timer *timer))
{
    pool->demand_task.run = on_task;
    pool->demand_timer.expired = expired;
}

void demand_stop(struct pool *pool)
{
    task_cancel(&pool->demand_task);
    timer_stop(pool_loop(pool), &pool->demand_timer);
}
