/* A worker's memory of what the supervisor has said about roles. */
#pragma once
#include "base/clock.h"
#include "credentials/cache.h"
#include "pgherd/records_login.h"

#define PRIVILEGE_RULE "a superuser or replication role must be listed in [users] or named by a rule"
#define ROLE_GRACE_NS (HERD_ROLE_GRACE_SECONDS * SECOND)

enum role_topic {
    TOPIC_SECRET,
    TOPIC_ACCEPTED_PASSWORD,
    TOPIC_STATUS
};

struct role_key {
    uint64_t realm;
    uint64_t lookup_terms;
    struct herd_login_names names;
    uint64_t topic; /* enum role_topic */
};

struct known_role {
    struct role_key key;
    struct herd_role role;
    uint64_t unanswered_ns; /* when a question about it last got no answer in time */
};

static inline void roles_init(struct cache *roles)
{
    cache_init(roles, sizeof(struct role_key), sizeof(struct known_role), NULL);
}

/* NULL unless it expires after `instant_ns`. */
static inline const struct herd_role *roles_recall(struct cache *roles, struct role_key key,
                                                   uint64_t instant_ns)
{
    const struct known_role *known = cache_find(roles, &key);
    return known != NULL && known->role.expires_ns > instant_ns ? &known->role : NULL;
}

/* A client can make up any number of databases, so those get no entry. */
static inline void roles_remember(struct cache *roles, struct role_key key, const struct herd_role *role)
{
    struct known_role *known = role->lacks_database ? cache_find(roles, &key) : cache_obtain(roles, &key);
    if (known != NULL)
        known->role = *role;
}

static inline void roles_note_unanswered(struct cache *roles, struct role_key key, uint64_t now_ns)
{
    ((struct known_role *)cache_obtain(roles, &key))->unanswered_ns = now_ns;
}

static inline bool roles_unanswered_since(struct cache *roles, struct role_key key, uint64_t instant_ns)
{
    const struct known_role *known = cache_find(roles, &key);
    return known != NULL && known->unanswered_ns > instant_ns;
}
