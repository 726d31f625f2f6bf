/* Which applications are using servers, over all workers, in words for a client that waits. */
#pragma once
#include "pool/pool.h"

/* Whose servers to count. A field of zeros lets all through. */
struct holders_scope {
    struct herd_pool_key pool;
    uint64_t application_rules; /* their id */
};

struct holders {
    uint32_t servers;
    char text[320]; /* "a" (8), "b" (2) and 3 more; empty if there are none */
};

/* The answer may be a moment old. */
struct holders holders_find(struct pools *pools, const struct holders_scope *scope);
