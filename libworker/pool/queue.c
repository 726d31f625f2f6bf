#include "pool/queue.h"

#include "base/clock.h"
#include "pool/demand.h"
#include "pool/lending.h"
#include "pool/pins.h"
#include "pool/resting.h"
#include "pool/startup_responses.h"
#include "pool/turns.h"
#include "protocol/writer.h"

enum {
    MATCH_SEARCH_DEPTH = 32
};

static const uint64_t SHUFFLE_PATIENCE_NS = 50 * MILLISECOND;
static const uint64_t OVERTAKING_NS = 20 * MILLISECOND;
static const uint64_t TROUBLE_LIFE_NS = SECOND;

static struct server *idle_server(struct link *link)
{
    return CONTAINER_OF(link, struct server, idle_link);
}

static struct waiter *first_waiter(struct pool *pool)
{
    return CONTAINER_OF(pool->waiters.next, struct waiter, link);
}

/* Time spent waiting for a turn gives no claim to go before other applications. */
static uint64_t queued_ns(const struct waiter *waiter)
{
    return waiter->turn_ns != 0 ? waiter->turn_ns : waiter->since_ns;
}

static void show_waiters(struct pool *pool, int change)
{
    pool->entry->waiting += (uint32_t)change;
    pool->entry->waiting_since_ns = list_is_empty(&pool->waiters) ? 0 : queued_ns(first_waiter(pool));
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
    else if (kind == WAIT_TURN)
        turns_waiter_left(waiter);
}

void queue_follow_metering(struct pool *pool)
{
    LIST_EACH (link, &pool->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        bool is_for_statement = waiter->application != NULL && waiter->state != NULL;
        if (is_for_statement && !turns_has_usable(waiter) && application_is_metered(waiter->application)) {
            queue_withdraw(pool, waiter);
            turns_give_up(waiter);
            waiter->handlers->called(waiter);
        }
    }
    turns_review(pool);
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

enum match {
    MATCH_NONE, /* the waiter may have to replace the server's process */
    MATCH_FITS,
    MATCH_MARKS,
    MATCH_ALL
};

static enum match match_of(const struct server *server, const struct waiter *waiter)
{
    const struct state *has = &server->session.state;
    if (waiter->state == NULL)
        return MATCH_ALL;
    if (has->marks == waiter->state->marks)
        return has->settings == waiter->state->settings ? MATCH_ALL : MATCH_MARKS;
    return state_fits(has, waiter->state) ? MATCH_FITS : MATCH_NONE;
}

static struct server *choose_matching(struct pool *pool, const struct waiter *waiter)
{
    struct link *link = pool->idle.next;
    struct server *best = idle_server(link);
    enum match best_match = MATCH_NONE;
    for (int depth = 0; depth < MATCH_SEARCH_DEPTH && link != &pool->idle && best_match != MATCH_ALL;
         depth++, link = link->next) {
        enum match match = match_of(idle_server(link), waiter);
        best = match > best_match ? idle_server(link) : best;
        best_match = match > best_match ? match : best_match;
    }
    return best_match != MATCH_NONE || pool_is_full(pool) ? best : NULL;
}

static struct server *hold_idle(struct pool *pool, const struct waiter *waiter)
{
    while (!list_is_empty(&pool->idle) && pool_is_open(pool)) {
        struct server *server =
            pool->rules.settings.shuffle ? choose_shuffled(pool, waiter) : choose_matching(pool, waiter);
        if (server == NULL)
            break;
        /* One that is relayed cannot be reopened in the middle of a transaction. */
        bool may_serve =
            !(server->lease.flags & HERD_LEASE_RELAYED) || match_of(server, waiter) != MATCH_NONE;
        if (may_serve && server_is_alive(server)) {
            server_set_state(server, SERVER_HELD);
            return server;
        }
        server_close(server, 0);
    }
    return NULL;
}

struct server *queue_take(struct pool *pool, struct waiter *waiter)
{
    struct server *server = hold_idle(pool, waiter);
    if (server != NULL)
        return server;

    /* No news comes of another worker's login that succeeds. If the backend is still down, the next try
     * tells. */
    if (list_is_empty(&pool->waiters) && pool->trouble_ns + TROUBLE_LIFE_NS <= pool_now(pool))
        buffer_release(&pool->trouble);

    /* One that comes from another pool, or whose server has failed it, keeps its seniority. */
    struct link *place = pool->waiters.previous;
    while (place != &pool->waiters && queued_ns(CONTAINER_OF(place, struct waiter, link)) > queued_ns(waiter))
        place = place->previous;
    list_insert_after(place, &waiter->link);
    waiter->kind = WAIT_SERVER;
    show_waiters(pool, 1);
    resting_review(pool);
    return NULL;
}

static void meet_recall(struct server *server)
{
    struct herd_recall *recall = &server->pool->recall;
    if (recall->next > 0)
        recall->next--;
    else if (recall->idle > 0)
        recall->idle--;
    lending_return(server);
}

/* Where clients differ in their marks, each server stays with its kind, if that delays no one much. */
static struct waiter *choose_waiter(struct pool *pool, struct waiter *first)
{
    const struct server *freed = idle_server(pool->idle.next);
    struct link *link = &first->link;
    for (int depth = 0; depth < MATCH_SEARCH_DEPTH && link != &pool->waiters; depth++, link = link->next) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (queued_ns(waiter) > queued_ns(first) + OVERTAKING_NS || pool->rules.settings.shuffle)
            break;
        if (match_of(freed, waiter) >= MATCH_MARKS)
            return waiter;
    }
    return first;
}

void queue_serve(struct pool *pool)
{
    /* A handler may take any waiter off the queue, so each round starts from its head. */
    struct link *link = pool->waiters.next;
    while (link != &pool->waiters && !list_is_empty(&pool->idle) && pool_is_open(pool)) {
        struct waiter *waiter = choose_waiter(pool, CONTAINER_OF(link, struct waiter, link));
        struct server *server = hold_idle(pool, waiter);
        if (server == NULL) {
            link = link->next;
            continue;
        }
        queue_withdraw(pool, waiter);
        waiter->handlers->served(waiter, server);
        link = pool->waiters.next;
    }
    while (!list_is_empty(&pool->idle) && (pool->recall.idle > 0 || pool->recall.next > 0))
        meet_recall(idle_server(pool->idle.previous));
    resting_review(pool);
    demand_review(pool);
}

static bool is_stale(const struct server *server)
{
    return server->must_close || (server->session.residue & RESIDUE_LASTING) ||
           !pool_rules_keep(&server->pool->rules, server->lease.opened_ns);
}

static bool should_close(const struct server *server)
{
    return is_stale(server) ||
           (server->lease.expires_ns != 0 && server->lease.expires_ns <= pool_now(server->pool));
}

uint64_t queue_idle_deadline(const struct server *server)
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
        pool_tidy_by(pool, queue_idle_deadline(server));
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
        else if (pool->pools->leaving || queue_idle_deadline(server) <= pool_now(pool))
            meet_recall(server); /* only the keeper knows whether min_size needs it */
        else
            pool_tidy_by(pool, queue_idle_deadline(server));
    }
}

void queue_break_shuffle_wait(struct pool *pool)
{
    if (!list_is_empty(&pool->idle) && !list_is_empty(&pool->waiters) && pool->opening == 0 &&
        pool_is_open(pool) && first_waiter(pool)->since_ns + SHUFFLE_PATIENCE_NS <= pool_now(pool))
        server_close(idle_server(pool->idle.next), 0);
}

void queue_login_failed(struct pool *pool, enum connect_outcome outcome, struct bytes error)
{
    buffer_release(&pool->trouble);
    if (outcome == CONNECT_UNREACHABLE) {
        write_bytes(&pool->trouble, error);
        pool->trouble_ns = pool_now(pool);
        LIST_EACH (link, &pool->waiters) {
            struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
            waiter->handlers->troubled(waiter);
        }
        return;
    }
    startup_responses_clear(pool);
    /* Connections outlive a change of password, and one of them will soon be free. */
    if (pool_has_connection(pool) && pool->rules.settings.mode != HERD_MODE_SESSION)
        return;
    while (!list_is_empty(&pool->waiters)) {
        struct waiter *waiter = first_waiter(pool);
        queue_withdraw(pool, waiter);
        waiter->handlers->refused(waiter, error);
    }
}
