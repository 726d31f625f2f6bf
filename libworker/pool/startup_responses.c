#include "pool/startup_responses.h"

#include <stdlib.h>

#include "base/clock.h"
#include "protocol/writer.h"

enum {
    RESPONSES_PER_POOL = 64
};

/* A worker without a connection would not notice that the database has been dropped. */
static const uint64_t UNWITNESSED_LIFE_NS = 2 * SECOND;

static void forget(struct startup_response *response)
{
    list_remove(&response->link);
    parameters_drop(response->asked);
    parameters_drop(response->settings);
    parameters_drop(response->resets);
    parameters_drop(response->reported);
    free(response);
}

void startup_responses_clear(struct pool *pool)
{
    LIST_EACH (link, &pool->startup_responses)
        forget(CONTAINER_OF(link, struct startup_response, link));
}

const struct startup_response *startup_responses_find(struct pool *pool, const struct parameters *asked)
{
    /* A connection that a client still holds may date from before a promotion. */
    if (pool->defaults_ns < pool->rules.reconnect_before_ns ||
        pool->defaults_ns < pool->rules.renew_before_ns)
        return NULL;
    bool witnessed = pool_has_connection(pool);
    LIST_EACH (link, &pool->startup_responses) {
        const struct startup_response *response = CONTAINER_OF(link, struct startup_response, link);
        if (response->asked == asked)
            return witnessed || pool_now(pool) < response->learned_ns + UNWITNESSED_LIFE_NS ? response : NULL;
    }
    return NULL;
}

/* Takes `news` over. */
static void keep(struct pool *pool, struct startup_response *news)
{
    news->learned_ns = pool_now(pool);
    list_prepend(&pool->startup_responses, &news->link);
    int kept = 1;
    LIST_EACH (link, &pool->startup_responses) {
        struct startup_response *response = CONTAINER_OF(link, struct startup_response, link);
        if (response != news && (response->asked == news->asked || ++kept > RESPONSES_PER_POOL))
            forget(response);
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
        startup_responses_clear(pool);
    parameters_assign(&pool->defaults, defaults);
    pool->defaults_ns = opened_ns;
    return changed;
}

void startup_responses_note_defaults(struct pool *pool, const struct server_session *session,
                                     uint64_t opened_ns)
{
    if (note_defaults(pool, session->defaults, opened_ns))
        tell_keeper(pool, HERD_LEASE_REMEMBER, NULL, (struct bytes){0});
}

static void share(struct pool *pool, const struct startup_response *response)
{
    struct buffer memo = {0};
    parameters_write(response->asked, &memo);
    parameters_write(response->settings, &memo);
    parameters_write(response->reported, &memo);
    parameters_write(pool->defaults, &memo);
    write_u64(&memo, pool->defaults_ns);
    parameters_write(response->resets, &memo);
    tell_keeper(pool, HERD_LEASE_REMEMBER, response->asked, buffer_bytes(&memo));
    buffer_release(&memo);
}

void startup_responses_declare(struct pool *pool)
{
    if (!pool_has_connection(pool))
        return;
    /* Oldest first, since the keeper keeps the last that it is told. */
    for (struct link *link = pool->startup_responses.previous; link != &pool->startup_responses;
         link = link->previous)
        share(pool, CONTAINER_OF(link, struct startup_response, link));
}

void startup_responses_learn(struct pool *pool, const struct server_session *session,
                             struct parameters *asked, struct parameters *resets)
{
    if (session->defaults != pool->defaults)
        return;
    struct startup_response *response = memory_zeroed(sizeof *response);
    response->asked = parameters_hold(asked);
    response->settings = parameters_hold(session->state.settings);
    response->resets = parameters_hold(resets);
    response->reported = parameters_hold(session->state.reported);
    keep(pool, response);
    share(pool, response);
}

bool startup_responses_ask(struct pool *pool, struct waiter *waiter, const struct parameters *asked)
{
    if (pool->key.backend_id == 0 || !tell_keeper(pool, HERD_LEASE_FIND_MEMO, asked, (struct bytes){0}))
        return false;
    waiter->kind = WAIT_STARTUP_RESPONSE;
    list_append(&pool->startup_waiters, &waiter->link);
    return true;
}

static void take_memo(struct pool *pool, struct bytes memo)
{
    struct reader reader = reader_of(memo);
    struct startup_response *response = memory_zeroed(sizeof *response);
    struct parameters *defaults = NULL;
    parameters_read(&response->asked, &reader);
    parameters_read(&response->settings, &reader);
    parameters_read(&response->reported, &reader);
    parameters_read(&defaults, &reader);
    note_defaults(pool, defaults, read_u64(&reader));
    parameters_read(&response->resets, &reader);
    if (!reader.failed && defaults == pool->defaults)
        keep(pool, response);
    else
        forget(response);
    parameters_drop(defaults);
}

void startup_responses_answered(struct pool *pool, struct bytes memo)
{
    take_memo(pool, memo);
    /* Answers come in order. If an asker has left, the next is woken early, and at worst takes a server. */
    if (list_is_empty(&pool->startup_waiters))
        return;
    struct waiter *waiter = CONTAINER_OF(pool->startup_waiters.next, struct waiter, link);
    list_remove(&waiter->link);
    waiter->kind = WAIT_NONE;
    waiter->handlers->startup_answered(waiter);
}
