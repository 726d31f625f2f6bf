#include "pool/greetings.h"

#include <stdlib.h>

#include "base/clock.h"
#include "wire/writer.h"

enum {
    GREETINGS_PER_POOL = 64
};

/* A worker without a connection would not notice that the database has been dropped. */
static const uint64_t UNWITNESSED_LIFE_NS = 2 * SECOND;

static void forget(struct greeting *greeting)
{
    list_remove(&greeting->link);
    parameters_drop(greeting->asked);
    parameters_drop(greeting->settings);
    parameters_drop(greeting->reported);
    free(greeting);
}

void greetings_clear(struct pool *pool)
{
    LIST_EACH (link, &pool->greetings)
        forget(CONTAINER_OF(link, struct greeting, link));
}

const struct greeting *greetings_find(struct pool *pool, const struct parameters *asked)
{
    /* A connection that a client still holds may date from before a promotion. */
    if (pool->defaults_ns < pool->rules.reconnect_before_ns ||
        pool->defaults_ns < pool->rules.renew_before_ns)
        return NULL;
    bool witnessed = pool_has_connection(pool);
    LIST_EACH (link, &pool->greetings) {
        const struct greeting *greeting = CONTAINER_OF(link, struct greeting, link);
        if (greeting->asked == asked)
            return witnessed || pool_now(pool) < greeting->learned_ns + UNWITNESSED_LIFE_NS ? greeting : NULL;
    }
    return NULL;
}

/* Takes `news` over. */
static void keep(struct pool *pool, struct greeting *news)
{
    news->learned_ns = pool_now(pool);
    list_prepend(&pool->greetings, &news->link);
    int kept = 1;
    LIST_EACH (link, &pool->greetings) {
        struct greeting *greeting = CONTAINER_OF(link, struct greeting, link);
        if (greeting != news && (greeting->asked == news->asked || ++kept > GREETINGS_PER_POOL))
            forget(greeting);
    }
}

static bool tell_keeper(struct pool *pool, uint16_t type, const struct parameters *asked, struct bytes tail)
{
    struct herd_memo memo = {.pool = pool->key, .subject = asked != NULL ? asked->node.hash : 0};
    return mailbox_send(pool->pools->keeper,
                        &(struct record){.type = type, .body = BODY_OF(memo), .tail = tail});
}

/* Returns whether they replace different ones. */
static bool note_defaults(struct pool *pool, struct parameters *defaults, uint64_t opened_ns)
{
    if (opened_ns <= pool->defaults_ns)
        return false;
    bool changed = pool->defaults != NULL && pool->defaults != defaults;
    if (changed)
        greetings_clear(pool);
    parameters_assign(&pool->defaults, defaults);
    pool->defaults_ns = opened_ns;
    return changed;
}

void greetings_note_defaults(struct server *server)
{
    if (note_defaults(server->pool, server->session.defaults, server->lease.opened_ns))
        tell_keeper(server->pool, HERD_LEASE_REMEMBER, NULL, (struct bytes){0});
}

static void share(struct pool *pool, const struct greeting *greeting)
{
    struct buffer memo = {0};
    parameters_write(greeting->asked, &memo);
    parameters_write(greeting->settings, &memo);
    parameters_write(greeting->reported, &memo);
    parameters_write(pool->defaults, &memo);
    write_u64(&memo, pool->defaults_ns);
    tell_keeper(pool, HERD_LEASE_REMEMBER, greeting->asked, buffer_bytes(&memo));
    buffer_release(&memo);
}

void greetings_declare(struct pool *pool)
{
    if (!pool_has_connection(pool))
        return;
    /* Oldest first, since the keeper keeps the last that it is told. */
    for (struct link *link = pool->greetings.previous; link != &pool->greetings; link = link->previous)
        share(pool, CONTAINER_OF(link, struct greeting, link));
}

void greetings_learn(struct server *server, struct parameters *asked)
{
    struct pool *pool = server->pool;
    const struct server_session *session = &server->session;
    if (session->defaults != pool->defaults)
        return;
    struct greeting *greeting = memory_zeroed(sizeof *greeting);
    greeting->asked = parameters_hold(asked);
    greeting->settings = parameters_hold(session->settings);
    greeting->reported = parameters_hold(session->reported);
    keep(pool, greeting);
    share(pool, greeting);
}

bool greetings_ask(struct pool *pool, struct waiter *waiter, const struct parameters *asked)
{
    if (pool->key.backend_id == 0 || !tell_keeper(pool, HERD_LEASE_RECOLLECT, asked, (struct bytes){0}))
        return false;
    waiter->kind = WAIT_GREETING;
    list_append(&pool->greeting_waiters, &waiter->link);
    return true;
}

static void take_memo(struct pool *pool, struct bytes memo)
{
    struct reader reader = reader_of(memo);
    struct greeting *greeting = memory_zeroed(sizeof *greeting);
    struct parameters *defaults = NULL;
    parameters_read(&greeting->asked, &reader);
    parameters_read(&greeting->settings, &reader);
    parameters_read(&greeting->reported, &reader);
    parameters_read(&defaults, &reader);
    note_defaults(pool, defaults, read_u64(&reader));
    if (!reader.failed && defaults == pool->defaults)
        keep(pool, greeting);
    else
        forget(greeting);
    parameters_drop(defaults);
}

void greetings_answered(struct pool *pool, struct bytes memo)
{
    take_memo(pool, memo);
    /* Answers come in order. If an asker has left, the next is woken early, and at worst takes a server. */
    if (list_is_empty(&pool->greeting_waiters))
        return;
    struct waiter *waiter = CONTAINER_OF(pool->greeting_waiters.next, struct waiter, link);
    list_remove(&waiter->link);
    waiter->kind = WAIT_NONE;
    pool->pools->handlers->greeting_answered(waiter);
}
