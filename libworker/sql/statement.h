/* Recognises, token by token, the statements and calls that may change a session. */
#pragma once
#include "sql/step.h"

void sql_statement_take(struct sql_level *level, struct sql_findings *findings, enum sql_token token);

/* Is a string at this point text for the next level to read? */
bool sql_statement_expects_code(const struct sql_level *level);
