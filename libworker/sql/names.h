/* The SQL scanner's list of names. A name is added when it is read, and may be changed or dropped by what
 * follows it. Entries stay where they are until sql_names_finish(). */
#pragma once
#include "sql/level.h"

/* Each does nothing with place 0, which is what a name gets when the list is full. */
sql_name_place sql_names_add(struct buffer *names, struct sql_level *level, enum sql_name_kind kind,
                             struct bytes name);
void sql_names_change(struct buffer *names, sql_name_place place, enum sql_name_kind kind);
void sql_names_drop(struct buffer *names, sql_name_place place);

/* Add a dot and `part` to the newest name. Returns its place, or 0 if it had to be dropped. */
sql_name_place sql_names_extend(struct buffer *names, sql_name_place place, struct bytes part);

/* A body of PL/pgSQL has ended: the names from its strings stand only if it executes any. */
void sql_names_settle(struct buffer *names, const struct sql_level *body);

void sql_names_finish(struct buffer *names);

/* The level's present word or quoted name, cut to length as the server would. */
struct bytes sql_identifier(const struct sql_level *level);
