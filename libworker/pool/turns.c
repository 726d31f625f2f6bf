#include "pool/turns.h"

#include "base/clock.h"

/* After a longer use the turn goes back, even if a later grant has begun a new slice. */
static const uint64_t QUICK_USE_NS = 10 * MILLISECOND;

static const uint64_t ASK_IF_DIVIDED_NS = SECOND;

static struct waiter *first_waiter(const struct application *application)
{
    return CONTAINER_OF(application->waiters.next, struct waiter, link);
}

static uint32_t held_by(const struct application *application)
{
    return application_is_metered(application)
               ? application->entry->servers + application->called + application->spare
               : 0;
}

/* Turns that waited out a pause would be lost to the application's clients in other pools. */
static uint32_t wanted_by(const struct application *application)
{
    return pool_is_open(application->pool) ? application->wanted : 0;
}

static bool can_use_turns(const struct application *application)
{
    return application_is_metered(application) && pool_is_open(application->pool);
}

static bool is_in_slice(const struct application *application)
{
    return pool_now(application->pool) < application->slice_ends_ns;
}

void turns_report(struct application *application)
{
    struct pool *pool = application->pool;
    struct herd_turns turns = {.pool = pool->key,
                               .held = held_by(application),
                               .wanted = wanted_by(application),
                               .since_ns = application->wanted > 0 ? first_waiter(application)->since_ns : 0,
                               .serial = pool->pools->turn_serial};
    memcpy(turns.application, application->entry->name, sizeof turns.application);
    application->told_held = turns.held;
    application->told_wanting = turns.wanted > 0;
    application->owes_report = false;
    mailbox_post(pool->pools->keeper, HERD_LEASE_TURNS, BODY_OF(turns));
}

/* The keeper need not hear of each client that comes to a queue: it hears again after each grant. */
static void on_report(struct task *task)
{
    struct application *application = CONTAINER_OF(task, struct application, report);
    if (!application->may_idle || !is_in_slice(application))
        application->spare = 0;
    if (application->owes_report || held_by(application) != application->told_held ||
        (wanted_by(application) > 0) != application->told_wanting)
        turns_report(application);
    application_free_if_unused(application);
}

static void report_soon(struct application *application)
{
    application->report.run = on_report;
    task_schedule(pool_loop(application->pool), &application->report);
}

static void on_slice_over(struct timer *timer)
{
    report_soon(CONTAINER_OF(timer, struct application, slice));
}

static void count_waiter(struct application *application, int change)
{
    struct pool *pool = application->pool;
    application->wanted += (uint32_t)change;
    if (application->wanted == 0)
        list_remove(&application->in_turn_queues);
    else if (!link_is_listed(&application->in_turn_queues))
        list_append(&pool->turn_queues, &application->in_turn_queues);

    uint64_t oldest_ns = 0;
    LIST_EACH (link, &pool->turn_queues) {
        uint64_t since_ns = first_waiter(CONTAINER_OF(link, struct application, in_turn_queues))->since_ns;
        oldest_ns = oldest_ns == 0 || since_ns < oldest_ns ? since_ns : oldest_ns;
    }
    pool->entry->turn_waiting += (uint64_t)(int64_t)change;
    pool->entry->turn_waiting_since_ns = oldest_ns;
    report_soon(application);
}

void turns_waiter_left(struct waiter *waiter)
{
    count_waiter(waiter->application, -1);
}

static void call(struct waiter *waiter)
{
    list_remove(&waiter->link);
    waiter->kind = WAIT_NONE;
    turns_waiter_left(waiter);
    waiter->handlers->called(waiter);
}

static void give_spare(struct waiter *waiter)
{
    struct application *application = waiter->application;
    application->spare--;
    application->called++;
    waiter->turn_ns = pool_now(application->pool);
}

static void add_spare(struct application *application, uint32_t count)
{
    /* Turns for a pool that is not divided are given freely, and must not outlast that. */
    application->spare += can_use_turns(application) ? count : 0;
    while (application->spare > 0 && application->wanted > 0) {
        give_spare(first_waiter(application));
        call(first_waiter(application));
    }
    report_soon(application);
}

bool turns_ask(struct waiter *waiter)
{
    struct application *application = waiter->application;
    if (turns_has_usable(waiter))
        return true;
    turns_give_up(waiter);
    if (application->spare > 0) {
        give_spare(waiter);
        return true;
    }
    struct link *place = application->waiters.previous;
    while (place != &application->waiters &&
           CONTAINER_OF(place, struct waiter, link)->since_ns > waiter->since_ns)
        place = place->previous;
    list_insert_after(place, &waiter->link);
    waiter->kind = WAIT_TURN;
    count_waiter(application, 1);
    return false;
}

void turns_give_up(struct waiter *waiter)
{
    if (waiter->turn_ns == 0)
        return;
    waiter->turn_ns = 0;
    waiter->application->called--;
    report_soon(waiter->application);
}

void turns_begin_use(struct waiter *waiter, struct server *server)
{
    struct application *application = waiter->application;
    if (server->user != NULL)
        return;
    server->user = application;
    server->turn_began_ns = waiter->turn_ns != 0 ? pool_now(server->pool) : 0;
    application_count_server(application, 1);
    turns_give_up(waiter);
    if (!application_is_metered(application))
        return;
    /* Its resting server has turned out to be pinned, and it must not wait for itself. */
    if (waiter->kind == WAIT_TURN)
        call(waiter);
    report_soon(application);
}

void turns_end_use(struct server *server)
{
    struct application *application = server->user;
    if (application == NULL)
        return;
    server->user = NULL;
    application_count_server(application, -1);
    if (!application_is_metered(application)) {
        application_free_if_unused(application);
        return;
    }
    bool was_quick =
        server->turn_began_ns != 0 && pool_now(server->pool) < server->turn_began_ns + QUICK_USE_NS;
    add_spare(application, was_quick && is_in_slice(application));
}

void turns_granted(struct pools *pools, struct pool *pool, const struct herd_turn_grant *grant)
{
    struct application *application = pool != NULL ? application_find(pool, grant->application) : NULL;
    pools->turn_serial = grant->serial;
    if (application == NULL) {
        struct herd_turns none = {.pool = grant->pool, .serial = grant->serial};
        memcpy(none.application, grant->application, sizeof none.application);
        mailbox_post(pools->keeper, HERD_LEASE_TURNS, BODY_OF(none));
        return;
    }
    application->owes_report = true;
    application->may_idle = grant->may_idle != 0;
    application->slice_ends_ns = pool_now(pool) + grant->slice_ns;
    application->slice.expired = on_slice_over;
    timer_start(pool_loop(pool), &application->slice, application->slice_ends_ns);
    add_spare(application, grant->count);
}

void turns_review(struct pool *pool)
{
    LIST_EACH (link, &pool->applications) {
        struct application *application = CONTAINER_OF(link, struct application, link);
        if (!can_use_turns(application))
            application->spare = 0;
        while (application->wanted > 0 && !application_is_metered(application))
            call(first_waiter(application));
        report_soon(application);
    }
}

void turns_ask_if_divided(struct pool *pool)
{
    pool->ask_if_divided_ns = pool_now(pool) + ASK_IF_DIVIDED_NS;
    if (!mailbox_is_open(pool->pools->keeper))
        return;
    struct herd_lease lease = {.pool = pool->key};
    mailbox_post(pool->pools->keeper, HERD_LEASE_CROWDED, BODY_OF(lease));
    pool->is_divided = true;
    turns_review(pool);
}

void turns_declare(struct pool *pool)
{
    LIST_EACH (link, &pool->applications) {
        struct application *application = CONTAINER_OF(link, struct application, link);
        if (held_by(application) > 0 || application->wanted > 0)
            turns_report(application);
    }
}
