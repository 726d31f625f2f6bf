/* The SQL scanner's private state. Text inside text (a DO's body, and the strings in that) is read by a level
 * of its own, which the level above feeds with the contents of a string. */
#pragma once
#include "sql/builtin.h"
#include "sql/token.h"

enum {
    SQL_LEVELS = 3,
    SQL_NESTED_CALLS = 4
};

enum sql_language {
    LANGUAGE_SQL,      /* a client's own */
    LANGUAGE_SQL_BODY, /* a function's */
    LANGUAGE_PLPGSQL,
    LANGUAGE_FRAGMENT /* a string in PL/pgSQL: perhaps a statement for EXECUTE, or part of one */
};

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
    bool is_read_only; /* a BEGIN */
    bool selects_into;
    bool in_update_target;
    bool reads_setting; /* the last token opened a call of current_setting() */
    bool builtin_follows_dot;
    sql_name_place name;
    uint32_t depth;          /* of parentheses */
    uint32_t sequence_depth; /* that of the argument which gives nextval its sequence; 0 outside it */
    const struct sql_builtin *builtin; /* that the last token names */

    uint8_t name_size; /* of the level's `name`, which is the last token's; or 0 */
    uint8_t name_uses;
    uint8_t target_uses;   /* what is done to the relation that is named next */
    sql_name_place target; /* among the mentions */
    uint64_t from_clauses; /* a bit for each depth at which relations are being listed */
};

struct sql_level {
    uint8_t language;      /* enum sql_language */
    bool feeds_next_level; /* it is inside a string that the next level reads */
    bool executes;         /* PL/pgSQL: it runs a string */
    bool builds_command;   /* one of its strings begins a command that has a SET clause */
    uint8_t first_command; /* enum sql_keyword, of a fragment */
    uint16_t names_start;  /* the size of the names when it began */
    uint64_t effects;
    uint64_t string_effects; /* PL/pgSQL: those of its strings, which count only if it executes */
    uint64_t set_effects;    /* and apart, of those that begin with SET */
    struct sql_statement statement;
    struct sql_call calls[SQL_NESTED_CALLS];
    struct sql_tokenizer tokenizer;
    uint8_t name[SQL_TOKEN_TEXT_MAX];
};
