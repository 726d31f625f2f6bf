#include "pool/queue.h"

#include "base/clock.h"
#include "pool/demand.h"
#include "pool/greetings.h"
#include "pool/pins.h"
#include "wire/writer.h"

enum {
    MATCH_SEARCH_DEPTH = 32
};

static const uint64_t SHUFFLE_PATIENCE_NS = 50 * MILLISECOND;
static const uint64_t TROUBLE_LIFE_NS = SECOND;

static struct server *idle_server(struct link *link)
{
    return CONTAINER_OF(link, struct server, idle_link);
}

static struct waiter *first_waiter(struct pool *pool)
{
    return CONTAINER_OF(pool->waiters.next, struct waiter, link);
}

static void show_waiters(struct pool *pool, int change)
{
    pool->entry->waiting += (uint32_t)change;
    pool->entry->waiting_since_ns = list_is_empty(&pool->waiters) ? 0 : first_waiter(pool)->since_ns;
    demand_review(pool);
}

void queue_withdraw(struct pool *pool, struct waiter *waiter)
{
    enum wait_kind kind = waiter->kind;
    waiter->kind = WAIT_NONE;
    list_remove(&waiter->link);
    if (kind == WAIT_SERVER)
        show_waiters(pool, -1);
    else if (kind == WAIT_PIN)
        pins_waiter_left(pool);
}

static struct server *choose_shuffled(struct pool *pool, const struct waiter *waiter)
{
    for (struct link *link = pool->idle.previous; link != &pool->idle; link = link->previous) {
        if (idle_server(link)->lease.id != waiter->last_lease)
            return idle_server(link);
    }
    bool could_have_another = pool->entry->servers < pool->rules.settings.size;
    return could_have_another ? NULL : idle_server(pool->idle.next);
}

static struct server *choose_matching(struct pool *pool, const struct parameters *settings)
{
    struct link *link = pool->idle.next;
    for (int depth = 0; depth < MATCH_SEARCH_DEPTH && link != &pool->idle; depth++, link = link->next) {
        if (idle_server(link)->session.settings == settings)
            return idle_server(link);
    }
    return idle_server(pool->idle.next);
}

static struct server *hold_idle(struct pool *pool, const struct waiter *waiter,
                                const struct parameters *settings)
{
    while (!list_is_empty(&pool->idle) && queue_is_open(pool)) {
        struct server *server =
            pool->rules.settings.shuffle ? choose_shuffled(pool, waiter) : choose_matching(pool, settings);
        if (server == NULL)
            break;
        if (server_is_alive(server)) {
            server_set_state(server, SERVER_HELD);
            return server;
        }
        server_close(server, 0);
    }
    return NULL;
}

struct server *queue_take(struct pool *pool, struct waiter *waiter, const struct parameters *settings)
{
    struct server *server = hold_idle(pool, waiter, settings);
    if (server != NULL)
        return server;

    /* No news comes of another worker's login that succeeds. If the backend is still down, the next try
     * tells. */
    if (list_is_empty(&pool->waiters) && pool->trouble_ns + TROUBLE_LIFE_NS <= pool_now(pool))
        buffer_release(&pool->trouble);

    /* One that comes from another pool, or whose server has failed it, keeps its seniority. */
    struct link *place = pool->waiters.previous;
    while (place != &pool->waiters && CONTAINER_OF(place, struct waiter, link)->since_ns > waiter->since_ns)
        place = place->previous;
    list_insert_after(place, &waiter->link);
    waiter->kind = WAIT_SERVER;
    show_waiters(pool, 1);
    return NULL;
}

static void meet_recall(struct server *server)
{
    struct herd_recall *recall = &server->pool->recall;
    if (recall->next > 0)
        recall->next--;
    else if (recall->idle > 0)
        recall->idle--;
    server_return(server);
}

void queue_serve(struct pool *pool)
{
    /* A handler may take any waiter off the queue, so each round starts from its head. */
    struct link *link = pool->waiters.next;
    while (link != &pool->waiters && !list_is_empty(&pool->idle) && queue_is_open(pool)) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        struct server *server = hold_idle(pool, waiter, NULL);
        if (server == NULL) {
            link = link->next;
            continue;
        }
        queue_withdraw(pool, waiter);
        pool->pools->handlers->served(waiter, server);
        link = pool->waiters.next;
    }
    while (!list_is_empty(&pool->idle) && (pool->recall.idle > 0 || pool->recall.next > 0))
        meet_recall(idle_server(pool->idle.previous));
    demand_review(pool);
}

static bool is_stale(const struct server *server)
{
    return server->doomed || !pool_rules_keep(&server->pool->rules, server->lease.opened_ns);
}

static bool should_close(const struct server *server)
{
    return is_stale(server) ||
           (server->lease.expires_ns != 0 && server->lease.expires_ns <= pool_now(server->pool));
}

static uint64_t idle_deadline(const struct server *server)
{
    uint64_t timeout_ns = (uint64_t)server->pool->rules.settings.server_idle_timeout_ns;
    uint64_t deadline = timeout_ns == 0 ? UINT64_MAX : server->lease.idle_since_ns + timeout_ns;
    return server->lease.expires_ns != 0 && server->lease.expires_ns < deadline ? server->lease.expires_ns
                                                                                : deadline;
}

static void make_idle(struct server *server)
{
    struct pool *pool = server->pool;
    server_set_state(server, SERVER_IDLE);
    if (pool->pools->leaving)
        meet_recall(server);
    else
        pool_tidy_by(pool, idle_deadline(server));
    queue_serve(pool);
}

void queue_release(struct server *server)
{
    if (should_close(server) || !server_is_alive(server)) {
        server_close(server, 0);
    } else if (server->pool->recall.next > 0) {
        server_set_state(server, SERVER_IDLE);
        meet_recall(server);
    } else {
        make_idle(server);
    }
}

void queue_add_server(struct server *server)
{
    buffer_release(&server->pool->trouble);
    if (is_stale(server) || !server_is_alive(server))
        server_close(server, 0);
    else
        make_idle(server);
}

void queue_review_idle(struct pool *pool)
{
    LIST_EACH (link, &pool->idle) {
        struct server *server = idle_server(link);
        if (should_close(server))
            server_close(server, 0);
        else if (pool->pools->leaving || idle_deadline(server) <= pool_now(pool))
            meet_recall(server); /* only the keeper knows whether min_size needs it */
        else
            pool_tidy_by(pool, idle_deadline(server));
    }
}

void queue_break_shuffle_wait(struct pool *pool)
{
    if (!list_is_empty(&pool->idle) && !list_is_empty(&pool->waiters) && pool->opening == 0 &&
        queue_is_open(pool) && first_waiter(pool)->since_ns + SHUFFLE_PATIENCE_NS <= pool_now(pool))
        server_close(idle_server(pool->idle.next), 0);
}

void queue_login_failed(struct pool *pool, enum dial_outcome outcome, struct bytes error)
{
    const struct waiter_handlers *handlers = pool->pools->handlers;
    buffer_release(&pool->trouble);
    if (outcome == DIAL_UNREACHABLE) {
        write_bytes(&pool->trouble, error);
        pool->trouble_ns = pool_now(pool);
        LIST_EACH (link, &pool->waiters)
            handlers->troubled(CONTAINER_OF(link, struct waiter, link));
        return;
    }
    greetings_clear(pool);
    /* Connections outlive a change of password, and one of them will soon be free. */
    if (pool_has_connection(pool) && pool->rules.settings.mode != HERD_MODE_SESSION)
        return;
    while (!list_is_empty(&pool->waiters)) {
        struct waiter *waiter = first_waiter(pool);
        queue_withdraw(pool, waiter);
        handlers->refused(waiter, error);
    }
}
