/* Notices the uses of sequences, and whether the text shows which one is read. */
#pragma once
#include "wire/sql_statement.h"

/* A parenthesis has been counted, which may be that of such a function. */
void sql_sequence_open(struct sql_level *level);

/* A token while `sequence_depth` is set, before its effect on the depth of parentheses. */
void sql_sequence_take(const struct sql_step *step);

/* A name that may be such a function's or view's, in a place where no argument follows. */
void sql_sequence_use_unnamed(struct sql_level *level, enum sql_keyword name);
