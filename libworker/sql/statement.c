#include "sql/statement.h"

#include "sql/mention.h"
#include "sql/sequence.h"
#include "sql/setting.h"

struct command {
    uint64_t effects;
    uint8_t expecting; /* EXPECT_COMMAND: the word begins no statement that we know */
};

#define PLANNABLE (SQL_DOES_WORK | SQL_EVALUATES)
#define UTILITY (SQL_DOES_WORK | SQL_NOT_PLANNABLE)
/* DDL may run any code of the objects that it touches, and may make an object, use it and drop it unseen. */
#define DDL (UTILITY | SQL_EVALUATES | SQL_OPAQUE | SQL_CHANGES_SCHEMA)

static const struct command commands[KEYWORD_COUNT] = {
    [KEYWORD_SELECT] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_INSERT] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_UPDATE] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_DELETE] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_MERGE] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_WITH] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_VALUES] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_TABLE] = {PLANNABLE, EXPECT_NOTHING},
    [KEYWORD_BEGIN] = {SQL_NOT_PLANNABLE | SQL_BEGINS, EXPECT_TRANSACTION_MODE},
    [KEYWORD_START] = {SQL_NOT_PLANNABLE | SQL_BEGINS, EXPECT_TRANSACTION_MODE},
    [KEYWORD_SET] = {SQL_NOT_PLANNABLE, EXPECT_SETTING},
    [KEYWORD_RESET] = {SQL_NOT_PLANNABLE, EXPECT_SETTING},
    [KEYWORD_END] = {UTILITY | SQL_ENDS, EXPECT_NOTHING},
    [KEYWORD_COMMIT] = {UTILITY | SQL_ENDS, EXPECT_NOTHING},
    [KEYWORD_OTHER_COMMAND] = {UTILITY, EXPECT_NOTHING},
    [KEYWORD_SHOW] = {UTILITY, EXPECT_SHOWN},
    [KEYWORD_LOAD] = {UTILITY, EXPECT_LIBRARY},
    [KEYWORD_COPY] = {UTILITY | SQL_EVALUATES, EXPECT_NOTHING},
    [KEYWORD_EXPLAIN] = {UTILITY | SQL_EVALUATES, EXPECT_EXPLAINED_COMMAND},
    [KEYWORD_DECLARE] = {UTILITY | SQL_EVALUATES, EXPECT_WITH_HOLD},
    [KEYWORD_PREPARE] = {UTILITY, EXPECT_PREPARED_NAME},
    [KEYWORD_EXECUTE] = {UTILITY | SQL_EVALUATES, EXPECT_EXECUTED_NAME},
    [KEYWORD_CALL] = {UTILITY | SQL_EVALUATES | SQL_CALLS, EXPECT_NOTHING},
    [KEYWORD_DO] = {UTILITY | SQL_EVALUATES, EXPECT_DO_BODY},
    [KEYWORD_LISTEN] = {UTILITY | SQL_LISTENS, EXPECT_NOTHING},
    [KEYWORD_NOTIFY] = {UTILITY | SQL_NOTIFIES, EXPECT_NOTHING},
    [KEYWORD_UNLISTEN] = {UTILITY | SQL_RELEASES, EXPECT_NOTHING},
    [KEYWORD_CLOSE] = {UTILITY | SQL_RELEASES, EXPECT_NOTHING},
    [KEYWORD_DISCARD] = {UTILITY | SQL_RELEASES, EXPECT_DISCARDED},
    [KEYWORD_DEALLOCATE] = {UTILITY | SQL_RELEASES, EXPECT_DEALLOCATED_NAME},
    [KEYWORD_CREATE] = {DDL, EXPECT_CREATED_KIND},
    [KEYWORD_ALTER] = {DDL, EXPECT_OBJECT_KIND},
    [KEYWORD_DROP] = {DDL | SQL_RELEASES, EXPECT_OBJECT_KIND},
    [KEYWORD_ANALYZE] = {DDL, EXPECT_NOTHING},
    [KEYWORD_GRANT] = {UTILITY, EXPECT_OBJECT},
    [KEYWORD_SCHEMA_COMMAND] = {UTILITY, EXPECT_OBJECT},
};

static void conclude(const struct sql_step *step, uint64_t effects)
{
    step->level->effects |= effects;
    step->level->statement.expecting = EXPECT_NOTHING;
}

static void take_command(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    const struct command *command = &commands[step->keyword];
    if (step->token == TOKEN_SEMICOLON)
        return;
    level->statement.command = step->keyword;
    if (level->first_command == KEYWORD_NONE)
        level->first_command = step->keyword;
    if (step->token == TOKEN_OPEN) {
        conclude(step, PLANNABLE);
    } else if (command->expecting == EXPECT_COMMAND) { /* a later release may know it */
        conclude(step, level->language <= LANGUAGE_SQL_BODY ? DDL : 0);
    } else if (level->language == LANGUAGE_PLPGSQL && step->keyword == KEYWORD_EXECUTE) {
        level->executes = true;
        conclude(step, 0);
    } else if (level->language == LANGUAGE_PLPGSQL && step->keyword == KEYWORD_DECLARE) {
        conclude(step, 0); /* of variables */
    } else {
        level->effects |= command->effects & (level->language == LANGUAGE_SQL ? UINT64_MAX : ~SQL_ENDS);
        level->statement.expecting = command->expecting;
    }
}

static bool is_word(const struct sql_step *step, const char *word)
{
    return step->token == TOKEN_WORD &&
           bytes_equal(sql_token_text(&step->level->tokenizer), bytes_of_text(word));
}

static void take_transaction_mode(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    level->statement.is_read_only |= step->keyword == KEYWORD_ONLY;
    if (level->language != LANGUAGE_SQL)
        conclude(step, 0);
    else if (step->token == TOKEN_SEMICOLON)
        conclude(step, level->statement.is_read_only ? SQL_BEGINS_READ_ONLY : SQL_BEGINS_UNDECLARED);
    else
        level->effects |= (is_word(step, "write") ? SQL_WRITES : 0) |
                          (is_word(step, "serializable") ? SQL_SERVER_SPECIFIC : 0) |
                          (is_word(step, "repeatable") ? SQL_BEGINS_REPEATABLE : 0);
}

/* Only two of the statements that EXPLAIN takes can matter, and none of its options is named like them. */
static void take_explained_command(const struct sql_step *step)
{
    if (commands[step->keyword].expecting != EXPECT_COMMAND && step->keyword != KEYWORD_ANALYZE)
        take_command(step);
}

static void take_created_kind(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    switch (step->keyword) {
    case KEYWORD_OR:
    case KEYWORD_REPLACE:
    case KEYWORD_GLOBAL:
    case KEYWORD_LOCAL:
    case KEYWORD_RECURSIVE:
        break;
    case KEYWORD_TEMP:
        step->level->effects |= SQL_MAKES_TEMPORARY;
        break;
    case KEYWORD_DATABASE:
        conclude(step, SQL_NEEDS_DATABASE);
        break;
    case KEYWORD_FUNCTION:
    case KEYWORD_RULE:
    case KEYWORD_TRIGGER:
    case KEYWORD_VIEW:
        statement->only_defines = true;
        statement->expecting = step->keyword == KEYWORD_FUNCTION ? EXPECT_ATOMIC_BODY : EXPECT_NOTHING;
        break;
    default:
        statement->expecting = EXPECT_AS_EXECUTE;
    }
}

static void take_statement_name(const struct sql_step *step, enum sql_name_kind kind)
{
    struct sql_level *level = step->level;
    if (sql_step_is_name(step))
        level->statement.name = sql_names_add(&step->findings->names, level, kind, sql_identifier(level));
    level->statement.expecting = EXPECT_NOTHING;
}

static void take_prepared_name(const struct sql_step *step)
{
    take_statement_name(step, SQL_NAME_PREPARE);
    if (step->keyword == KEYWORD_TRANSACTION)
        step->level->statement.expecting = EXPECT_PREPARED_BODY;
    else
        step->level->effects |= SQL_PREPARES;
}

/* A statement may be named "transaction". */
static void take_after_prepare_transaction(const struct sql_step *step)
{
    bool is_statement = step->token == TOKEN_OPEN || step->keyword == KEYWORD_AS;
    if (!is_statement)
        sql_names_drop(&step->findings->names, step->level->statement.name);
    conclude(step, is_statement ? SQL_PREPARES : 0);
}

static void take_deallocated_name(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    if (level->language != LANGUAGE_SQL) {
        conclude(step, SQL_HIDDEN_DEALLOCATE | SQL_LISTS_STATEMENTS);
        return;
    }
    if (step->token == TOKEN_SEMICOLON)
        return;
    /* PREPARE is noise before a name, and a name otherwise. */
    sql_names_drop(&step->findings->names, level->statement.name);
    if (step->keyword == KEYWORD_ALL) {
        conclude(step, SQL_DEALLOCATES_ALL);
        return;
    }
    level->statement.name = 0;
    take_statement_name(step, SQL_NAME_DEALLOCATE);
    if (step->keyword == KEYWORD_PREPARE)
        level->statement.expecting = EXPECT_DEALLOCATED_NAME;
}

static void take_discarded(const struct sql_step *step)
{
    if (step->keyword == KEYWORD_ALL) /* which no body of code may run */
        conclude(step, step->level->language == LANGUAGE_SQL ? SQL_DISCARDS_ALL : 0);
    else
        conclude(step, 0);
}

static void take_object_kind(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    statement->only_defines = statement->command == KEYWORD_DROP || step->keyword == KEYWORD_FUNCTION ||
                              step->keyword == KEYWORD_TRIGGER;
    conclude(step, step->keyword == KEYWORD_DATABASE ? SQL_NEEDS_DATABASE : 0);
}

/* In PL/pgSQL, the word before this one may have been a variable. */
static void take_object(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    bool is_command = sql_step_is_name(step) || level->language != LANGUAGE_PLPGSQL;
    level->statement.only_defines = is_command && level->statement.command == KEYWORD_GRANT;
    conclude(step, is_command ? DDL : 0);
}

static void take_do_language(const struct sql_step *step)
{
    if (!bytes_equal(sql_token_text(&step->level->tokenizer), bytes_of_text("plpgsql")))
        step->level->effects |= SQL_OPAQUE;
    step->level->statement.expecting = EXPECT_DO_BODY;
}

static void follow_grammar(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    enum sql_keyword last = statement->last_keyword;
    switch ((enum sql_expectation)statement->expecting) {
    case EXPECT_NOTHING:
        break;
    case EXPECT_COMMAND:
        take_command(step);
        break;
    case EXPECT_TRANSACTION_MODE:
        take_transaction_mode(step);
        break;
    case EXPECT_EXPLAINED_COMMAND:
        take_explained_command(step);
        break;
    case EXPECT_CREATED_KIND:
        take_created_kind(step);
        break;
    case EXPECT_AS_EXECUTE:
        if (last == KEYWORD_AS && step->keyword == KEYWORD_EXECUTE)
            statement->expecting = EXPECT_EXECUTED_NAME;
        else if (step->keyword == KEYWORD_SELECT)
            conclude(step, 0);
        break;
    case EXPECT_ATOMIC_BODY:
        if (last == KEYWORD_BEGIN && step->keyword == KEYWORD_ATOMIC && statement->depth == 0)
            statement->expecting = EXPECT_ATOMIC_END;
        break;
    case EXPECT_ATOMIC_END:
        if (step->keyword == KEYWORD_END &&
            (statement->last_token == TOKEN_SEMICOLON || last == KEYWORD_ATOMIC))
            conclude(step, 0);
        break;
    case EXPECT_OBJECT_KIND:
        take_object_kind(step);
        break;
    case EXPECT_OBJECT:
        take_object(step);
        break;
    case EXPECT_LIBRARY:
        conclude(step, step->token == TOKEN_STRING ? SQL_TAINTS : 0);
        break;
    case EXPECT_SHOWN:
        if (step->token == TOKEN_DOT || step->token == TOKEN_QUOTED_NAME)
            conclude(step, SQL_READS_CUSTOM);
        break;
    case EXPECT_WITH_HOLD:
        if (last == KEYWORD_WITH && step->keyword == KEYWORD_HOLD)
            conclude(step, SQL_HOLDS_CURSOR);
        else if (step->keyword == KEYWORD_FOR)
            conclude(step, 0);
        break;
    case EXPECT_DISCARDED:
        take_discarded(step);
        break;
    case EXPECT_PREPARED_NAME:
        take_prepared_name(step);
        break;
    case EXPECT_PREPARED_BODY:
        take_after_prepare_transaction(step);
        break;
    case EXPECT_EXECUTED_NAME:
        take_statement_name(step, SQL_NAME_EXECUTE);
        break;
    case EXPECT_DEALLOCATED_NAME:
        take_deallocated_name(step);
        break;
    case EXPECT_DO_BODY:
        if (step->keyword == KEYWORD_LANGUAGE)
            statement->expecting = EXPECT_DO_LANGUAGE;
        break;
    case EXPECT_DO_LANGUAGE:
        take_do_language(step);
        break;
    case EXPECT_SETTING:
    case EXPECT_SETTING_PART:
    case EXPECT_SETTING_END:
    case EXPECT_SETTING_VALUE:
        sql_setting_take(step);
        break;
    }
}

/* The token after a builtin's name, with any parenthesis counted. */
static void notice_call(struct sql_level *level, enum sql_token token)
{
    struct sql_statement *statement = &level->statement;
    const struct sql_builtin *builtin = statement->builtin;
    bool advances = (builtin->effects & SQL_ADVANCES_SEQUENCE) != 0;
    if (token != TOKEN_OPEN) {
        /* x.f is a way to write f(x), but version() has no argument, and is a column of many tables. */
        if (builtin->is_view || (statement->builtin_follows_dot && builtin->effects != SQL_SERVER_SPECIFIC))
            level->effects |= builtin->effects | (advances ? SQL_UNNAMED_SEQUENCE : 0);
    } else if (builtin->first_oid == SQL_SET_CONFIG_OID) {
        sql_call_open(level);
    } else if (builtin->effects == SQL_READS_CUSTOM) {
        statement->reads_setting = true;
    } else {
        level->effects |= builtin->effects;
        statement->sequence_depth = advances ? statement->depth : statement->sequence_depth;
    }
}

static void notice_setting_read(struct sql_level *level, enum sql_token token)
{
    struct bytes name = sql_token_text(&level->tokenizer);
    bool is_custom = token == TOKEN_STRING && memchr(name.data, '.', name.size) != NULL;
    level->effects |=
        (is_custom || token != TOKEN_STRING ? SQL_READS_CUSTOM : 0) | (is_custom ? 0 : SQL_SERVER_SPECIFIC);
    level->statement.reads_setting = false;
}

/* Keywords that matter in the middle of a statement. */
static void notice_keyword(struct sql_level *level, enum sql_keyword keyword)
{
    struct sql_statement *statement = &level->statement;
    enum sql_keyword last = statement->last_keyword;
    bool is_plpgsql = level->language == LANGUAGE_PLPGSQL;
    switch (keyword) {
    case KEYWORD_UPDATE:
    case KEYWORD_SET:
        statement->in_update_target = keyword == KEYWORD_UPDATE;
        break;
    case KEYWORD_INTO:
        statement->selects_into = !is_plpgsql && last != KEYWORD_INSERT && last != KEYWORD_MERGE;
        level->effects |= statement->selects_into ? DDL & ~SQL_NOT_PLANNABLE : 0;
        break;
    case KEYWORD_FROM:
        statement->selects_into = false;
        break;
    case KEYWORD_TEMP:
        if (statement->selects_into)
            level->effects |= SQL_MAKES_TEMPORARY;
        break;
    case KEYWORD_EXECUTE:
        level->executes |= is_plpgsql && (last == KEYWORD_IN || last == KEYWORD_FOR || last == KEYWORD_QUERY);
        break;
    case KEYWORD_PG_SETTINGS:
        if (statement->in_update_target && !statement->only_defines)
            level->effects |= SQL_SETS_BUILTIN;
        break;
    case KEYWORD_NULL:
        level->effects |= SQL_HAS_NULL;
        break;
    case KEYWORD_CHAIN:
        level->effects |= statement->command == KEYWORD_SELECT ? 0 : SQL_BEGINS;
        break;
    default:
        break;
    }
}

static void notice_symbol(struct sql_level *level, enum sql_token token)
{
    struct sql_statement *statement = &level->statement;
    if (token == TOKEN_OPEN) {
        statement->depth++;
    } else if (token == TOKEN_CLOSE && statement->depth > 0) {
        statement->depth--;
    } else if (token == TOKEN_DOT && statement->last_keyword == KEYWORD_PG_TEMP) {
        if (statement->command == KEYWORD_CREATE || statement->selects_into)
            level->effects |= SQL_MAKES_TEMPORARY;
    } else if (token == TOKEN_STRING) {
        level->effects |= SQL_HAS_STRING;
        if (statement->command == KEYWORD_COPY && statement->depth == 0) /* the server's file or program */
            level->effects |= SQL_SERVER_SPECIFIC;
    } else if (token == TOKEN_LOST) {
        level->effects |= SQL_UNREADABLE | SQL_HIDDEN_DEALLOCATE | SQL_LISTS_STATEMENTS | SQL_BEGINS | DDL;
    }
}

static bool ends_statement(const struct sql_step *step)
{
    const struct sql_statement *statement = &step->level->statement;
    if (statement->expecting == EXPECT_ATOMIC_END)
        return false;
    if (step->token == TOKEN_SEMICOLON) /* a rule's actions are in parentheses */
        return statement->depth == 0 || !statement->only_defines;
    if (step->level->language != LANGUAGE_PLPGSQL || statement->depth > 0 || statement->only_defines)
        return false;
    return step->keyword == KEYWORD_BEGIN || step->keyword == KEYWORD_THEN || step->keyword == KEYWORD_ELSE ||
           step->keyword == KEYWORD_LOOP;
}

/* In quotes a word is no keyword, but it still names a function or a schema. */
static enum sql_keyword meaning_in_quotes(enum sql_keyword name)
{
    bool names_object = name == KEYWORD_BUILTIN || name == KEYWORD_PG_TEMP || name == KEYWORD_PG_SETTINGS ||
                        name == KEYWORD_PG_CATALOG || name == KEYWORD_TYPE_NAME || name == KEYWORD_REGCLASS;
    return names_object ? name : KEYWORD_NONE;
}

static void end_statement(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    if (level->language == LANGUAGE_SQL && !(level->effects & SQL_DOES_WORK))
        step->findings->leading_size = (uint16_t)buffer_size(&step->findings->names);
    /* A THEN or ELSE may belong to a CASE in the middle of a query. */
    struct sql_statement rest = {.target = level->statement.target,
                                 .from_clauses = level->statement.from_clauses};
    level->statement = step->token == TOKEN_SEMICOLON ? (struct sql_statement){0} : rest;
}

void sql_statement_take(struct sql_level *level, struct sql_findings *findings, enum sql_token token)
{
    struct sql_statement *statement = &level->statement;
    struct sql_step step = {level, findings, token, KEYWORD_NONE};
    struct sql_word word = {KEYWORD_NONE, NULL};
    if (sql_step_is_name(&step))
        word = sql_word_find(sql_token_text(&level->tokenizer));
    step.keyword = token == TOKEN_QUOTED_NAME ? meaning_in_quotes(word.keyword) : word.keyword;

    if (statement->expecting != EXPECT_NOTHING)
        follow_grammar(&step);
    if (statement->call_count > 0)
        sql_call_take(&step);
    if (statement->sequence_depth > 0)
        sql_sequence_take(&step);
    if (statement->reads_setting)
        notice_setting_read(level, token);
    if (statement->last_keyword == KEYWORD_FOR &&
        (step.keyword == KEYWORD_UPDATE || is_word(&step, "share") || is_word(&step, "no") ||
         is_word(&step, "key")))
        level->effects |= SQL_WRITES;
    sql_mention_take(&step);
    if (step.keyword != KEYWORD_NONE)
        notice_keyword(level, step.keyword);
    else
        notice_symbol(level, token);
    if (statement->builtin != NULL && !statement->only_defines)
        notice_call(level, token);

    if (ends_statement(&step)) {
        end_statement(&step);
        return;
    }
    statement->builtin = word.builtin;
    statement->builtin_follows_dot = statement->last_token == TOKEN_DOT;
    statement->last_token = token;
    statement->last_keyword = step.keyword;
}

bool sql_statement_expects_code(const struct sql_level *level)
{
    const struct sql_statement *statement = &level->statement;
    if (statement->expecting == EXPECT_DO_BODY)
        return true;
    return level->language == LANGUAGE_PLPGSQL && statement->expecting <= EXPECT_NOTHING &&
           statement->command != KEYWORD_RAISE;
}
