#include "sql/setting.h"

#include "base/memory.h"

static bool is_readable(const struct sql_level *level, struct bytes name)
{
    bool has_format_mark = level->language == LANGUAGE_FRAGMENT && memchr(name.data, '%', name.size) != NULL;
    return !has_format_mark && sql_name_is_portable(name, level->tokenizer.dialect);
}

/* SET and RESET */

static enum sql_name_kind kind_of(const struct sql_statement *statement)
{
    if (statement->command == KEYWORD_RESET)
        return SQL_NAME_RESET;
    return statement->is_local ? SQL_NAME_SET_LOCAL : SQL_NAME_SET;
}

static void drop_name(const struct sql_step *step)
{
    sql_names_drop(&step->findings->names, step->level->statement.name);
    step->level->statement.name = 0;
    step->level->statement.expecting = EXPECT_NOTHING;
}

static void give_up(const struct sql_step *step)
{
    const struct sql_statement *statement = &step->level->statement;
    if (statement->command == KEYWORD_RESET)
        step->level->effects |= SQL_OPAQUE;
    else
        step->level->effects |= statement->is_local ? SQL_UNREADABLE_LOCAL : SQL_UNREADABLE;
    drop_name(step);
}

/* Whole SQL that goes wrong here will be refused. A fragment that breaks off in a name, or has a mark for
 * format(), may be completed by anything; but one that goes on with a word is prose. */
static void stop_short(const struct sql_step *step)
{
    const struct sql_statement *statement = &step->level->statement;
    bool is_one_word = statement->expecting == EXPECT_SETTING_END && step->token == TOKEN_SEMICOLON &&
                       statement->name != 0 &&
                       strchr((char *)buffer_data(&step->findings->names) + statement->name, '.') == NULL;
    if (step->level->language == LANGUAGE_FRAGMENT && !sql_step_is_name(step) && !is_one_word)
        give_up(step);
    else
        drop_name(step);
}

static void take_name(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    if (!sql_step_is_name(step)) {
        stop_short(step);
        return;
    }
    struct bytes name = sql_identifier(step->level);
    bool is_first_part = statement->expecting == EXPECT_SETTING;
    statement->name = is_first_part
                          ? sql_names_add(&step->findings->names, step->level, kind_of(statement), name)
                          : sql_names_extend(&step->findings->names, statement->name, name);
    statement->setting_word = is_first_part ? step->keyword : KEYWORD_NONE;
    statement->expecting = EXPECT_SETTING_END;
    if (statement->name == 0 || !is_readable(step->level, name))
        give_up(step);
}

static void take_value(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    bool is_default = step->keyword == KEYWORD_DEFAULT ||
                      (step->keyword == KEYWORD_LOCAL && statement->last_keyword == KEYWORD_ZONE) ||
                      (step->token == TOKEN_SEMICOLON && statement->last_keyword == KEYWORD_NAMES);
    if (is_default && step->level->language != LANGUAGE_SQL)
        step->level->effects |= SQL_HIDDEN_RESET;
    if (is_default)
        sql_names_change(&step->findings->names, statement->name,
                         statement->is_local ? SQL_NAME_RESET_LOCAL : SQL_NAME_RESET);
    statement->expecting = EXPECT_NOTHING;
}

struct special_form {
    enum sql_keyword first;
    enum sql_keyword second; /* none: the value follows the first */
    const char *setting;
};

static const struct special_form special_forms[] = {
    {KEYWORD_TIME, KEYWORD_ZONE, "timezone"},
    {KEYWORD_SESSION, KEYWORD_AUTHORIZATION, "session_authorization"},
    {KEYWORD_CHARACTERISTICS, KEYWORD_AS, "default_transaction_isolation"},
    {KEYWORD_XML, KEYWORD_OPTION, "xmloption"},
    {KEYWORD_ROLE, KEYWORD_NONE, "role"},
    {KEYWORD_NAMES, KEYWORD_NONE, "client_encoding"},
    {KEYWORD_SCHEMA, KEYWORD_NONE, "search_path"},
};

static bool take_special_form(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    for (size_t index = 0; index < COUNT_OF(special_forms); index++) {
        const struct special_form *form = &special_forms[index];
        if (form->first != statement->setting_word ||
            (form->second != KEYWORD_NONE && form->second != step->keyword))
            continue;
        drop_name(step);
        statement->name = sql_names_add(&step->findings->names, step->level, kind_of(statement),
                                        bytes_of_text(form->setting));
        statement->expecting = EXPECT_SETTING_VALUE;
        if (form->second == KEYWORD_NONE)
            take_value(step);
        return true;
    }
    return false;
}

/* None of the words of the special forms is reserved: only what follows tells SET SESSION x from
 * SET session.x. */
static void take_after_name(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    enum sql_keyword word = statement->setting_word;
    if (step->token == TOKEN_DOT) {
        statement->expecting = EXPECT_SETTING_PART;
    } else if (step->token == TOKEN_EQUALS || step->keyword == KEYWORD_TO || step->keyword == KEYWORD_FROM) {
        statement->expecting = EXPECT_SETTING_VALUE;
    } else if (statement->command == KEYWORD_RESET && step->token == TOKEN_SEMICOLON) {
        statement->expecting = EXPECT_NOTHING;
    } else if (take_special_form(step)) {
        return;
    } else if (word == KEYWORD_LOCAL || word == KEYWORD_SESSION) {
        drop_name(step);
        statement->is_local |= word == KEYWORD_LOCAL;
        statement->expecting = EXPECT_SETTING;
        take_name(step);
    } else if (word == KEYWORD_TRANSACTION || word == KEYWORD_CONSTRAINTS) {
        drop_name(step);
    } else {
        stop_short(step);
    }
}

void sql_setting_take(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    if (statement->command == KEYWORD_RESET && step->level->language != LANGUAGE_SQL)
        step->level->effects |= SQL_HIDDEN_RESET;
    if (statement->expecting == EXPECT_SETTING_END) {
        take_after_name(step);
    } else if (statement->expecting == EXPECT_SETTING_VALUE) {
        take_value(step);
    } else if (statement->last_keyword == KEYWORD_RESET && step->keyword == KEYWORD_ALL) {
        step->level->effects |= SQL_RESETS_ALL;
        statement->expecting = EXPECT_NOTHING;
    } else {
        take_name(step);
    }
}

/* set_config(setting_name, new_value, is_local) */

enum argument {
    ARGUMENT_NAME,
    ARGUMENT_VALUE,
    ARGUMENT_IS_LOCAL,
    ARGUMENT_UNKNOWN
};

/* An argument is plain if it is one constant or parameter, with nothing but parentheses and casts around. */
enum shape {
    SHAPE_EMPTY,
    SHAPE_PLAIN,
    SHAPE_EXPRESSION
};

void sql_call_open(struct sql_level *level)
{
    if (level->statement.call_count == SQL_NESTED_CALLS)
        level->effects |= SQL_UNREADABLE;
    else
        level->calls[level->statement.call_count++] = (struct sql_call){.depth = level->statement.depth};
}

static bool is_true(const struct sql_step *step)
{
    static const char *const spellings[] = {"t", "true", "TRUE", "on", "y", "yes", "1"};
    for (size_t index = 0; step->token == TOKEN_STRING && index < COUNT_OF(spellings); index++) {
        if (bytes_equal(sql_token_text(&step->level->tokenizer), bytes_of_text(spellings[index])))
            return true;
    }
    return step->keyword == KEYWORD_TRUE;
}

static void take_call_name(const struct sql_step *step, struct sql_call *call)
{
    struct sql_level *level = step->level;
    struct bytes text = sql_token_text(&level->tokenizer);
    /* Anywhere else, $1 is not a parameter of the client's Bind. */
    call->name_is_parameter = step->token == TOKEN_PARAMETER && level->language == LANGUAGE_SQL &&
                              level->statement.command != KEYWORD_PREPARE;
    if (level->tokenizer.text_is_cut || !is_readable(level, text))
        return;
    if (call->name_is_parameter)
        call->name = sql_names_add(&step->findings->names, level, SQL_NAME_SET_PARAMETER, text);
    else if (step->token == TOKEN_STRING)
        call->name = sql_names_add(&step->findings->names, level, SQL_NAME_SET, text);
}

static void take_constant(const struct sql_step *step, struct sql_call *call)
{
    call->shape = SHAPE_PLAIN;
    if (call->argument == ARGUMENT_NAME && call->name == 0)
        take_call_name(step, call);
    else if (call->argument == ARGUMENT_VALUE)
        call->value_is_null = step->keyword == KEYWORD_NULL;
    else if (call->argument == ARGUMENT_IS_LOCAL)
        call->is_local = is_true(step);
}

static void take_expression(const struct sql_step *step, struct sql_call *call)
{
    if (call->shape == SHAPE_PLAIN && call->argument == ARGUMENT_NAME) {
        sql_names_drop(&step->findings->names, call->name);
        call->name = 0;
    }
    if (call->shape == SHAPE_PLAIN && call->argument == ARGUMENT_VALUE)
        call->value_is_null = false;
    if (call->shape == SHAPE_PLAIN && call->argument == ARGUMENT_IS_LOCAL)
        call->is_local = false;
    call->shape = SHAPE_EXPRESSION;
}

static bool is_wrapping(const struct sql_step *step, const struct sql_call *call)
{
    if (step->token == TOKEN_OPEN)
        return call->shape == SHAPE_EMPTY; /* later, it would give a type a length */
    return step->token == TOKEN_CLOSE || step->token == TOKEN_CAST || step->token == TOKEN_DOT ||
           step->keyword == KEYWORD_CAST || step->keyword == KEYWORD_AS ||
           step->keyword == KEYWORD_PG_CATALOG || step->keyword == KEYWORD_TYPE_NAME;
}

static enum argument argument_named(enum sql_keyword name)
{
    if (name == KEYWORD_SETTING_NAME)
        return ARGUMENT_NAME;
    if (name == KEYWORD_NEW_VALUE)
        return ARGUMENT_VALUE;
    return name == KEYWORD_IS_LOCAL ? ARGUMENT_IS_LOCAL : ARGUMENT_UNKNOWN;
}

static void close_call(const struct sql_step *step)
{
    const struct sql_call *call = &step->level->calls[--step->level->statement.call_count];
    step->level->effects |= call->value_is_null ? SQL_HIDDEN_RESET : 0;
    if (call->name == 0)
        step->level->effects |= call->is_local ? SQL_UNREADABLE_LOCAL : SQL_UNREADABLE;
    else if (call->value_is_null && !call->name_is_parameter)
        sql_names_change(&step->findings->names, call->name,
                         call->is_local ? SQL_NAME_RESET_LOCAL : SQL_NAME_RESET);
    else if (call->is_local)
        sql_names_change(&step->findings->names, call->name,
                         call->name_is_parameter ? SQL_NAME_LOCAL_PARAMETER : SQL_NAME_SET_LOCAL);
}

void sql_call_take(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    if (step->token == TOKEN_SEMICOLON) {
        while (statement->call_count > 0) {
            take_expression(step, &step->level->calls[statement->call_count - 1]);
            close_call(step);
        }
        return;
    }

    struct sql_call *call = &step->level->calls[statement->call_count - 1];
    bool is_outermost = statement->depth == call->depth;
    bool is_constant = step->token == TOKEN_STRING || step->token == TOKEN_PARAMETER ||
                       step->keyword == KEYWORD_TRUE || step->keyword == KEYWORD_NULL;
    if (is_outermost && step->token == TOKEN_CLOSE) {
        close_call(step);
    } else if (is_outermost && step->token == TOKEN_COMMA) {
        call->argument = call->argument == ARGUMENT_UNKNOWN ? ARGUMENT_UNKNOWN : call->argument + 1;
        call->shape = SHAPE_EMPTY;
    } else if (is_outermost && step->token == TOKEN_ARROW) {
        call->argument = argument_named(statement->last_keyword);
        call->shape = SHAPE_EMPTY;
    } else if (is_constant && call->shape == SHAPE_EMPTY) {
        take_constant(step, call);
    } else if (!is_wrapping(step, call)) {
        take_expression(step, call);
    }
}
