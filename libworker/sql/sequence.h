/* Notices the uses of sequences, and which of them the text advances. */
#pragma once
#include "sql/step.h"

/* A token while `sequence_depth` is set, before its effect on the depth of parentheses. */
void sql_sequence_take(const struct sql_step *step);

/* The relation that a string names, as regclass would read it. `name` has room for SQL_TOKEN_TEXT_MAX. */
struct bytes sql_relation_in(struct bytes text, uint8_t *name);
