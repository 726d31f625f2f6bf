/* Reading a settings snapshot. The next one unmaps it, so keep no pointer into it between turns of the loop.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "pgherd/settings.h"

/* Returns NULL, having logged why, if `fd` holds no snapshot. The descriptor stays the caller's. */
const struct herd_settings *snapshot_map(int fd);
void snapshot_unmap(const struct herd_settings *settings);

static inline const char *snapshot_text(const struct herd_settings *settings, herd_text text)
{
    return text == 0 ? "" : (const char *)settings + text;
}

static inline const void *snapshot_items(const struct herd_settings *settings, struct herd_list list)
{
    return (const char *)settings + list.offset;
}

/* Search a sorted list of structs that begin with their name. NULL if it is not there. */
const void *snapshot_find(const struct herd_settings *settings, struct herd_list list, size_t item_size,
                          const char *name);

/* The entry for a database name, or `other_databases`. */
const struct herd_database *snapshot_database(const struct herd_settings *settings, const char *name);

/* These two return NULL for what is not listed. */
const struct herd_user *snapshot_user(const struct herd_settings *settings, const char *name);
const struct herd_backend *snapshot_backend(const struct herd_settings *settings, uint64_t id);

/* What the settings say of an application. */
struct application_rules {
    uint64_t id; /* the same for all the names that one table matches; 0 if none does */
    uint32_t max_servers;
    uint32_t reserved_servers;
    uint32_t weight;
};

/* NULL if no table matches the name. */
const struct herd_application *snapshot_application(const struct herd_settings *settings, const char *name);
struct application_rules snapshot_application_rules(const struct herd_settings *settings, const char *name);

bool snapshot_expects_primary(const struct herd_settings *settings, uint64_t backend_id);

/* The name on the server of the database that clients call `name`. */
const char *snapshot_dbname(const struct herd_settings *settings, const char *name);

/* The role that a client has on the server. */
const char *snapshot_server_user(const struct herd_settings *settings, const char *database,
                                 const char *user);

/* What the settings say of one pool. */
struct pool_rules {
    struct herd_pool_settings settings; /* with nothing left to inherit */
    uint32_t user_max_servers;
    uint32_t database_max_servers;
    uint32_t reserved_servers; /* for applications, all together */
    bool paused;
    bool routed;                  /* its backend and dbname still serve its database name */
    bool is_for_reads;            /* but only reads, as a standby */
    bool is_down;                 /* its backend, by the last check */
    uint64_t reconnect_before_ns; /* connections opened earlier are closed once idle */
    uint64_t renew_before_ns;     /* likewise, but a hold after a write goes on */
    uint64_t abort_before_ns;     /* connections opened earlier are cut at once */
};

struct pool_rules snapshot_pool_rules(const struct herd_settings *settings, const struct herd_pool_key *key);

/* Whether a connection that was opened at `opened_ns` may stay with a client that has written on it. */
static inline bool pool_rules_hold(const struct pool_rules *rules, uint64_t opened_ns)
{
    return rules->routed && !rules->paused && opened_ns >= rules->reconnect_before_ns &&
           opened_ns >= rules->abort_before_ns;
}

/* Whether it may be kept when idle. */
static inline bool pool_rules_keep(const struct pool_rules *rules, uint64_t opened_ns)
{
    return pool_rules_hold(rules, opened_ns) && opened_ns >= rules->renew_before_ns;
}
