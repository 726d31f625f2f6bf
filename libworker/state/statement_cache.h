/* What a worker knows of the pooler's prepared statements on one server connection. It may list a statement
 * that is not there, with an unknown shape; a statement is therefore always closed before it is prepared. */
#pragma once
#include "base/list.h"
#include "base/table.h"
#include "protocol/reader.h"

/* Stands for a statement's text, its parameter types, and the settings that it was parsed under. */
struct statement_key {
    uint64_t words[2];
};

#define STATEMENT_NAME_PREFIX "pgherd_"

struct statement_name {
    char text[sizeof STATEMENT_NAME_PREFIX + 2 * sizeof(struct statement_key)];
};

enum {
    SHAPE_UNKNOWN = 0,
    SHAPE_UTILITY = 1 /* of a statement that PostgreSQL never analyses again, so it need not be watched */
};

struct cached_statement {
    struct table_node node;
    struct link link;
    struct statement_key key;
    uint64_t shape;     /* a hash of its parameter and row descriptions */
    uint64_t parsed_ns; /* 0 if unknown */
    struct statement_name name;
};

struct statement_cache {
    struct table table;
    struct link by_use; /* least recently used first */
};

static inline bool statement_keys_equal(struct statement_key left, struct statement_key right)
{
    return left.words[0] == right.words[0] && left.words[1] == right.words[1];
}

struct statement_name statement_name_of(struct statement_key key);

void statement_cache_init(struct statement_cache *cache);
void statement_cache_clear(struct statement_cache *cache);

/* Have each prepared again before its next use. */
void statement_cache_distrust(struct statement_cache *cache);

/* Both count as a use. One that is added has an unknown shape. */
struct cached_statement *statement_cache_find(struct statement_cache *cache, struct statement_key key);
struct cached_statement *statement_cache_find_or_add(struct statement_cache *cache, struct statement_key key);

/* Forget the least recently used statement, and return its key. The cache must not be empty. */
struct statement_key statement_cache_evict(struct statement_cache *cache);

void statement_cache_write(const struct statement_cache *cache, struct buffer *out);
void statement_cache_read(struct statement_cache *cache, struct reader *reader);
