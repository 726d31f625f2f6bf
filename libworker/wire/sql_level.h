/* The SQL scanner's private state. Text inside text (a DO's body, and the strings in that) is read by a level
 * of its own, which the level above feeds with the contents of a string. */
#pragma once
#include "wire/sql_token.h"

enum {
    SQL_LEVELS = 3,
    SQL_NESTED_CALLS = 4
};

enum sql_language {
    LANGUAGE_SQL,
    LANGUAGE_PLPGSQL,
    LANGUAGE_FRAGMENT /* a string in PL/pgSQL: perhaps a statement for EXECUTE, or part of one */
};

/* Where a name is among the findings: its offset plus one, or 0 for none. */
typedef uint16_t sql_name_place;

/* A call of set_config() whose closing parenthesis has not come. */
struct sql_call {
    uint32_t depth; /* of parentheses, among its arguments */
    sql_name_place name;
    uint8_t argument;
    uint8_t shape; /* of that argument, so far */
    bool name_is_parameter;
    bool value_is_null;
    bool is_local;
};

/* What is known of the present statement. All zero at its start. */
struct sql_statement {
    uint8_t expecting;    /* enum sql_expectation */
    uint8_t command;      /* enum sql_keyword: its first word */
    uint8_t last_token;   /* enum sql_token */
    uint8_t last_keyword; /* enum sql_keyword */
    uint8_t setting_word; /* enum sql_keyword: in SET or RESET, the name so far if it is one bare word */
    uint8_t call_count;
    bool is_local;     /* SET LOCAL */
    bool only_defines; /* the functions that it mentions are not called now */
    bool selects_into;
    bool in_update_target;
    bool follows_field_dot; /* the last tokens are ")." */
    sql_name_place name;
    uint32_t depth; /* of parentheses */
    uint32_t
        sequence_depth; /* that of the argument which gives currval or setval its sequence; 0 outside it */
};

struct sql_level {
    uint8_t language;      /* enum sql_language */
    bool feeds_next_level; /* it is inside a string that the next level reads */
    bool executes;         /* PL/pgSQL: it runs a string */
    bool has_command;      /* a fragment, or any of PL/pgSQL's strings, has the start of a statement */
    uint16_t names_start;  /* the size of the names when it began */
    uint32_t effects;
    uint32_t string_effects; /* PL/pgSQL: those of its strings, which count only if it executes */
    struct sql_statement statement;
    struct sql_call calls[SQL_NESTED_CALLS];
    struct sql_tokenizer tokenizer;
};
