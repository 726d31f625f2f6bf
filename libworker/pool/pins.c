#include "pool/pins.h"

void pins_declare(struct pool *pool)
{
    mailbox_post(pool->pools->keeper, HERD_LEASE_PINS, BODY_OF(pool->pins));
}

static void count_waiter(struct pool *pool, int change)
{
    pool->pins.wanted += (uint32_t)change;
    pool->entry->pin_waiting = pool->pins.wanted;
    pool->entry->pin_waiting_since_ns =
        list_is_empty(&pool->pin_waiters)
            ? 0
            : CONTAINER_OF(pool->pin_waiters.next, struct waiter, link)->since_ns;
}

bool pins_ask(struct pool *pool, struct waiter *waiter)
{
    if (pool->rules.settings.max_pinned == 0) {
        pins_force(pool);
        return true;
    }
    waiter->kind = WAIT_PIN;
    list_append(&pool->pin_waiters, &waiter->link);
    count_waiter(pool, 1);
    pins_declare(pool);
    return false;
}

void pins_force(struct pool *pool)
{
    pool->pins.held++;
    pins_declare(pool);
}

void pins_give_up(struct pool *pool)
{
    pool->pins.held--;
    pins_declare(pool);
}

void pins_waiter_left(struct pool *pool)
{
    count_waiter(pool, -1);
    pins_declare(pool);
}

void pins_granted(struct pool *pool)
{
    pool->pins.granted++;
    if (list_is_empty(&pool->pin_waiters)) {
        pins_declare(pool);
        return;
    }
    struct waiter *waiter = CONTAINER_OF(pool->pin_waiters.next, struct waiter, link);
    list_remove(&waiter->link);
    waiter->kind = WAIT_NONE;
    count_waiter(pool, -1);
    pool->pins.held++;
    waiter->handlers->pin_granted(waiter);
}
