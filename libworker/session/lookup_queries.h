/* The SQL that lookups.c asks the server. */
#pragma once
#include "pipeline/internal.h"
#include "sql/lookup.h"

/* Its parameters are the object ids of the table and of the index, or both NULL. It gives the time when it
 * was last analysed, and the table's id. */
void lookup_write_guard(struct buffer *sql, const struct sql_lookup *lookup);

/* Gives the time, and the id of an index that proves the lookup; or no row. */
extern const struct internal_query LOOKUP_PROOF;

/* Its argument. `types` are those of the client's Parse. Returns false if they rule the lookup out. */
MUST_CHECK bool lookup_write_claim(struct buffer *argument, const struct sql_lookup *lookup, uint32_t table,
                                   struct bytes types);
