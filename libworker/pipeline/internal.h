/* Writing the pooler's own messages into a pipeline. They leave the client's unnamed statement alone, and its
 * unnamed portal too. No `entry` needs a `request`. */
#pragma once
#include "pipeline/pipeline.h"

#define INTERNAL_PREFIX "pgherd_internal"

/* A statement that is prepared once on each connection, under a name of its own. */
struct internal_query {
    uint8_t number; /* under 64 */
    const char *sql;
};

/* Rows come in binary. `argument`, if it has data, is the only parameter, in binary. The entry is queued for
 * the Execute; the other messages share its audience and its tag. */
void internal_run(struct pipeline *pipeline, const struct internal_query *query, struct bytes argument,
                  struct entry entry);

/* Likewise for a text that is not worth keeping. */
void internal_run_once(struct pipeline *pipeline, struct bytes sql, struct entry entry);

/* Close all that are prepared, so that a client does not see them listed. */
void internal_close_all(struct pipeline *pipeline, enum audience audience);

/* Single messages. */
void internal_parse(struct pipeline *pipeline, const char *name, struct bytes sql, struct bytes types,
                    struct entry entry);
void internal_describe(struct pipeline *pipeline, const char *name, struct entry entry);
void internal_close(struct pipeline *pipeline, const char *name, struct entry entry);

/* A simple Query, which does destroy the unnamed statement. */
void internal_simple_query(struct pipeline *pipeline, struct bytes sql, struct entry entry);

/* Append a terminated name to a parameter of type text[]; the buffer starts empty. */
void internal_array_add(struct buffer *array, const char *name);

/* The type list of a Parse that names none. */
static inline struct bytes no_types(void)
{
    return (struct bytes){(const uint8_t *)"\0", 2};
}
