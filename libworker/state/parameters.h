/* Sets of settings, each a name and a value. A set is immutable, counted and interned, so equal sets are the
 * same pointer and comparing a client's with a server's costs nothing. NULL is the empty set. */
#pragma once
#include "base/table.h"
#include "protocol/reader.h"

enum {
    PARAMETERS_MAX_BYTES = 24 * 1024 /* callers keep sets under this, so that a server's fit in a record */
};

struct parameters {
    struct table_node node;
    uint32_t references;
    uint32_t size;
    uint64_t parse_context;          /* a hash of the settings that bear on how SQL is parsed */
    uint64_t search_path;            /* a hash of that one */
    uint64_t planning;               /* of all that may bear on a plan */
    int64_t idle_session_timeout_ns; /* -1 if it has none */
    unsigned dialect;                /* enum sql_dialect */
    uint8_t text[];                  /* "name\0value\0", sorted by name, whatever its case */
};

/* From "name\0value\0" in any order; the last value of a name wins. */
struct parameters *parameters_from(struct bytes pairs);

struct parameters *parameters_hold(struct parameters *set);
void parameters_drop(struct parameters *set);

/* Make `*place` hold `set` in place of what it held. */
void parameters_assign(struct parameters **place, struct parameters *set);

/* Make `*place` hold a set that differs in one name. A NULL value removes it. */
void parameters_put(struct parameters **place, const char *name, const char *value);

/* Make `*place` hold the set that parameters_write() wrote. */
void parameters_read(struct parameters **place, struct reader *reader);
void parameters_write(const struct parameters *set, struct buffer *out);

/* NULL if the set has no such name. */
const char *parameters_get(const struct parameters *set, const char *name);

/* Whether the set gives `name` this value; NULL stands for none. */
bool parameters_agree(const struct parameters *set, const char *name, const char *value);

/* Of a set that a server has reported. */
static inline unsigned parameters_dialect(const struct parameters *set)
{
    return set != NULL ? set->dialect : 0;
}

static inline struct bytes parameters_bytes(const struct parameters *set)
{
    return set == NULL ? (struct bytes){(const uint8_t *)"", 0} : (struct bytes){set->text, set->size};
}

struct parameter {
    const char *name;
    const char *value;
    struct reader rest;
};

static inline bool parameter_next(struct parameter *cursor)
{
    cursor->name = read_text(&cursor->rest);
    cursor->value = read_text(&cursor->rest);
    return !cursor->rest.failed;
}

#define PAIRS_EACH(cursor, pairs)                                                                            \
    for (struct parameter cursor = {.rest = reader_of(pairs)}; parameter_next(&(cursor));)
#define PARAMETERS_EACH(cursor, set) PAIRS_EACH (cursor, parameters_bytes(set))
