#include "pool/resting.h"

static struct server *resting_server(struct link *link)
{
    return CONTAINER_OF(link, struct server, idle_link);
}

static void count_rest(struct server *server, uint32_t change)
{
    struct pool *pool = server->pool;
    if (server->rest != REST_NONE)
        pool->entry->idle_servers += change;
    if (server->rest == REST_KEPT)
        pool->entry->kept_servers += change;
    if (server->rest == REST_UNSETTLED)
        pool->unsettled_count += change;
}

void resting_set(struct server *server, enum server_rest rest, enum keep_reason keep)
{
    struct pool *pool = server->pool;
    server->keep = (uint8_t)keep;
    if (rest == server->rest)
        return;
    if (server->rest == REST_NONE)
        pool->entry->last_used_ns = server->lease.idle_since_ns = pool_now(pool);
    count_rest(server, UINT32_MAX);
    list_remove(&server->idle_link);
    server->rest = (uint8_t)rest;
    server->is_asked_for = false;
    count_rest(server, 1);
    if (rest != REST_NONE)
        list_append(rest == REST_KEPT ? &pool->kept : &pool->unsettled, &server->idle_link);
}

static void ask_for(struct server *server)
{
    if (!server->is_asked_for)
        server->holder_wake(server->holder);
    server->is_asked_for = true;
}

struct kept_census {
    uint32_t asked_for;
    uint32_t reusable;       /* by another client, and not asked for yet */
    struct server *cheapest; /* to take; of equals, the one that has rested longest */
};

static struct kept_census count_kept(struct pool *pool)
{
    struct kept_census census = {0};
    LIST_EACH (link, &pool->kept) {
        struct server *server = resting_server(link);
        census.asked_for += server->is_asked_for;
        if (server->is_asked_for || server->kept_until_ns > pool_now(pool))
            continue;
        census.reusable += server->keep != KEEP_LASTING;
        if (census.cheapest == NULL || server->keep < census.cheapest->keep)
            census.cheapest = server;
    }
    return census;
}

/* A pool that can grow does so rather than take a kept server. But many clients have some reason to keep one,
 * and every pool would grow to its size. */
static void reclaim_kept(struct pool *pool, uint32_t recalled)
{
    bool is_full = pool_is_full(pool);
    uint32_t allowed = (uint32_t)(pool->rules.settings.size + 7) / 4;
    uint32_t needed = pool->entry->waiting + (is_full ? recalled : 0);
    for (;;) {
        struct kept_census census = count_kept(pool);
        if (census.cheapest == NULL || needed <= pool->opening + census.asked_for ||
            (!is_full && census.reusable <= allowed))
            return;
        ask_for(census.cheapest);
    }
}

void resting_review(struct pool *pool)
{
    uint32_t recalled = pool->recall.idle + pool->recall.next;
    if (pool->entry->waiting == 0 && recalled == 0)
        return;
    /* They are asked for all at once, so the last tells of the rest. */
    if (!list_is_empty(&pool->unsettled) && !resting_server(pool->unsettled.previous)->is_asked_for) {
        LIST_EACH (link, &pool->unsettled)
            ask_for(resting_server(link));
    }
    if (!list_is_empty(&pool->kept))
        reclaim_kept(pool, recalled);
}
