/* Lists the names through which a statement may reach stored code, and what it does with each. */
#pragma once
#include "sql/step.h"

/* Every token, before it is the statement's last. */
void sql_mention_take(const struct sql_step *step);

/* Adds `uses` to a name that is there already. Returns its place, or 0 if it has made the level opaque. */
sql_name_place sql_mention(const struct sql_step *step, struct bytes name, unsigned uses);

/* Those that were found in strings stand only if `strings_run`. */
void sql_mentions_finish(struct buffer *mentions, bool strings_run);
