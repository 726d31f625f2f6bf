/* A worker's memory of what the supervisor has said about roles. */
#pragma once
#include "login/cache.h"
#include "pgherd/records_login.h"

struct role_key {
    uint64_t realm;
    uint64_t lookup_terms;
    struct herd_login_names names;
    uint64_t passthrough; /* as in struct herd_role_question */
};

struct known_role {
    struct role_key key;
    struct herd_role role;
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

static inline void roles_remember(struct cache *roles, struct role_key key, const struct herd_role *role)
{
    struct known_role *known = cache_obtain(roles, &key);
    known->role = *role;
}
