/* A worker's clients of one pool, by the name that they give themselves, and their use of its servers. */
#pragma once
#include "pool/server.h"

struct application {
    struct table_node node;
    struct link link;
    struct pool *pool;
    struct herd_application_entry *entry; /* `unlisted`, if the board has no room */
    bool has_limit;                       /* a max_servers */

    /* For turns.c. */
    struct link waiters; /* oldest first */
    struct link in_turn_queues;
    uint32_t wanted;
    uint32_t called; /* clients that have a turn, and no server yet */
    uint32_t spare;
    bool may_idle;
    uint64_t slice_ends_ns;
    uint32_t told_held; /* what the keeper believes */
    bool told_wanting;
    bool owes_report;
    struct task report;
    struct timer slice;

    struct herd_application_entry unlisted;
};

struct application_name {
    char text[HERD_NAME_SIZE]; /* padded with zeros */
};

/* A client that gives no name is known by its address. `given` may be NULL. */
struct application_name application_name_of(const char *given, const struct herd_peer *peer);

/* Count a client in, or out. An application is freed with its last client and server. */
struct application *application_join(struct pool *pool, const char *given, const struct herd_peer *peer);
void application_part(struct application *application);

/* NULL if it has neither clients nor servers here. */
struct application *application_find(struct pool *pool, const char *name);
void application_free_if_unused(struct application *application);

/* One more or one fewer of the pool's servers is in its use. */
void application_count_server(struct application *application, int change);

void applications_configure(struct pool *pool);

/* Those of an unused pool, which may be waiting to tell the keeper of their last turns. */
void applications_free(struct pool *pool);

/* Whether its clients need turns. Without a backend there is nothing to share, and no one to ask. */
static inline bool application_is_metered(const struct application *application)
{
    const struct pool *pool = application->pool;
    return (pool->is_divided || application->has_limit || pool->rules.reserved_servers > 0) &&
           pool->key.backend_id != 0;
}
