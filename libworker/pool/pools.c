#include "pool/pools.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "pool/applications.h"
#include "pool/demand.h"
#include "pool/lending.h"
#include "pool/positions.h"
#include "pool/queue.h"
#include "pool/server.h"
#include "pool/startup_responses.h"

static const uint64_t WARM_LINGER_NS = 120 * SECOND;

void pools_init(struct pools *pools, struct process *process, struct connector *connector,
                struct mailbox *keeper)
{
    *pools = (struct pools){.process = process, .connector = connector, .keeper = keeper};
    list_init(&pools->all);
    positions_init(pools);
}

static void pool_free(struct pool *pool)
{
    struct herd_lease lease = {.pool = pool->key};
    mailbox_post(pool->pools->keeper, HERD_LEASE_LEAVE, BODY_OF(lease));
    demand_stop(pool);
    applications_free(pool);
    startup_responses_clear(pool);
    catalog_release(&pool->catalog);
    parameters_drop(pool->defaults);
    buffer_release(&pool->trouble);
    timer_stop(pool_loop(pool), &pool->tidy);
    board_free_pool(pool->pools->process->board, pool->entry);
    table_remove(&pool->pools->by_key, &pool->node);
    list_remove(&pool->link);
    free(pool);
}

static void on_tidy(struct timer *timer)
{
    struct pool *pool = CONTAINER_OF(timer, struct pool, tidy);
    queue_review_idle(pool);
    if (!pool_is_unused(pool))
        return;
    if (pool_now(pool) >= pool->keep_until_ns)
        pool_free(pool);
    else
        pool_tidy_by(pool, pool->keep_until_ns);
}

static void on_demand_timer(struct timer *timer)
{
    struct pool *pool = CONTAINER_OF(timer, struct pool, demand_timer);
    if (pool->rules.settings.shuffle)
        queue_break_shuffle_wait(pool);
    demand_refresh(pool);
}

static uint64_t route_of(const struct pool *pool)
{
    const struct herd_settings *settings = pool->pools->process->settings;
    const char *name = pool->key.database;
    const struct herd_database *database = snapshot_database(settings, name);
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    const uint32_t *indexes = snapshot_items(settings, database->backends);
    const char *dbname = snapshot_dbname(settings, name);
    uint64_t route = hash_bytes(dbname, strlen(dbname), pool->rules.is_for_reads);
    const char *server_user = snapshot_text(settings, database->server_user);
    route = hash_bytes(server_user, strlen(server_user), route);
    for (size_t i = 0; i < database->backends.count; i++)
        route += backends[indexes[i]].id;
    return route;
}

static bool make_room_for_pool(struct pools *pools)
{
    uint32_t limit = pools->process->settings->max_pools;
    if (pools->by_key.count < (limit != 0 ? limit : HERD_SLOT_POOLS))
        return true;
    LIST_EACH (link, &pools->all) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        if (pool_is_unused(pool)) {
            pool_free(pool);
            return true;
        }
    }
    return false;
}

static struct pool *pool_create(struct pools *pools, const struct herd_pool_key *key)
{
    struct process *process = pools->process;
    struct herd_pool_entry *entry = make_room_for_pool(pools) ? board_take_pool(process->board, key) : NULL;
    if (entry == NULL) {
        LOG_WARNING("refused a client of database \"%s\": there are too many pools; raise pool.max_pools",
                    key->database);
        return NULL;
    }
    struct pool *pool = memory_zeroed(sizeof *pool);
    pool->pools = pools;
    pool->key = *key;
    pool->entry = entry;
    pool->rules = snapshot_pool_rules(process->settings, key);
    pool->route = route_of(pool);
    pool->writes = writes_cell_of(board_writes(process->board), key->dbname);
    pool->pins.pool = *key;
    pool->tidy.expired = on_tidy;
    list_init(&pool->servers);
    list_init(&pool->idle);
    list_init(&pool->unsettled);
    list_init(&pool->kept);
    list_init(&pool->waiters);
    list_init(&pool->applications);
    list_init(&pool->turn_queues);
    list_init(&pool->pin_waiters);
    list_init(&pool->startup_waiters);
    list_init(&pool->startup_responses);
    catalog_init(&pool->catalog);
    demand_init(pool, on_demand_timer);
    table_insert(&pools->by_key, &pool->node, hash_bytes(key, sizeof *key, 0));
    list_append(&pools->all, &pool->link);
    return pool;
}

/* Clients stay with a backend, so that reads never go back in time; load is therefore counted in clients. */
static uint64_t least_loaded_backend(struct pools *pools, struct herd_pool_key key)
{
    const struct herd_settings *settings = pools->process->settings;
    struct herd_list eligible = snapshot_database(settings, key.database)->backends;
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    const uint32_t *indexes = snapshot_items(settings, eligible);
    if (eligible.count <= 1)
        return eligible.count == 1 ? backends[indexes[0]].id : 0;

    uint64_t best = 0;
    uint64_t best_load = UINT64_MAX;
    size_t first = random_u64() % eligible.count;
    for (size_t i = 0; i < eligible.count; i++) {
        key.backend_id = backends[indexes[(first + i) % eligible.count]].id;
        const struct pool *pool = pools_find(pools, &key);
        uint64_t load = pool == NULL ? 0 : (uint64_t)pool->entry->clients + pool->entry->waiting;
        if (load < best_load) {
            best = key.backend_id;
            best_load = load;
        }
    }
    return best;
}

struct herd_pool_key pools_route(struct pools *pools, const struct herd_login_names *names)
{
    struct herd_pool_key key = {0};
    name_copy(key.database, sizeof key.database, names->database);
    name_copy(key.user, sizeof key.user,
              snapshot_server_user(pools->process->settings, key.database, names->user));
    name_copy(key.dbname, sizeof key.dbname, snapshot_dbname(pools->process->settings, key.database));
    key.backend_id = least_loaded_backend(pools, key);
    return key;
}

struct pool *pools_obtain(struct pools *pools, const struct herd_pool_key *key)
{
    struct pool *pool = pools_find(pools, key);
    return pool != NULL ? pool : pool_create(pools, key);
}

struct pool *pools_choose(struct pools *pools, const struct herd_login_names *names)
{
    struct herd_pool_key key = pools_route(pools, names);
    return pools_obtain(pools, &key);
}

void pool_warm(struct pool *pool)
{
    pool_keep_for(pool, WARM_LINGER_NS);
    demand_send(pool);
}

static void review_servers(struct pool *pool)
{
    LIST_EACH (link, &pool->servers) {
        struct server *server = CONTAINER_OF(link, struct server, link);
        bool aborted = server->lease.opened_ns < pool->rules.abort_before_ns;
        if (server->state == SERVER_OPENING && (aborted || !pool->rules.routed || pool->pools->leaving))
            server_close(server, 0);
        else if (server->state == SERVER_LENT && (aborted || pool->pools->leaving))
            lending_reclaim(server);
        else if (server->state == SERVER_HELD && aborted)
            server_abort(server);
    }
    queue_review_idle(pool);
}

void pools_configure(struct pools *pools)
{
    const struct herd_settings *settings = pools->process->settings;
    LIST_EACH (link, &pools->all) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        pool->rules = snapshot_pool_rules(settings, &pool->key);
        uint64_t route = route_of(pool);
        pool->rerouted = route != pool->route;
        pool->route = route;
        review_servers(pool);
        applications_configure(pool);
        queue_follow_metering(pool);
        queue_serve(pool);
    }
}

void pools_leave(struct pools *pools)
{
    if (pools->leaving)
        return;
    pools->leaving = true;
    LIST_EACH (link, &pools->all)
        review_servers(CONTAINER_OF(link, struct pool, link));
}
