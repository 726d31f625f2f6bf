/* Reads the names of settings out of SET, RESET and set_config(). */
#pragma once
#include "sql/step.h"

/* A token after SET or RESET, while the statement expects part of a setting. */
void sql_setting_take(const struct sql_step *step);

/* The parenthesis after set_config has been counted. */
void sql_call_open(struct sql_level *level);

/* A token while a call is open, before its effect on the depth of parentheses. A semicolon ends them all. */
void sql_call_take(const struct sql_step *step);
