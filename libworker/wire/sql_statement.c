#include "wire/sql_statement.h"

#include "wire/sql_sequence.h"
#include "wire/sql_setting.h"

struct command {
    uint32_t effects;
    uint8_t expecting; /* EXPECT_COMMAND: the word begins no statement that we know */
};

enum {
    UTILITY = SQL_NOT_PLANNABLE
};

static const struct command commands[KEYWORD_COUNT] = {
    [KEYWORD_SELECT] = {0, EXPECT_NOTHING},
    [KEYWORD_INSERT] = {0, EXPECT_NOTHING},
    [KEYWORD_UPDATE] = {0, EXPECT_NOTHING},
    [KEYWORD_DELETE] = {0, EXPECT_NOTHING},
    [KEYWORD_MERGE] = {0, EXPECT_NOTHING},
    [KEYWORD_WITH] = {0, EXPECT_NOTHING},
    [KEYWORD_VALUES] = {0, EXPECT_NOTHING},
    [KEYWORD_TABLE] = {0, EXPECT_NOTHING},
    [KEYWORD_OTHER_COMMAND] = {UTILITY, EXPECT_NOTHING},
    [KEYWORD_GRANT] = {UTILITY, EXPECT_NOTHING},
    [KEYWORD_SET] = {UTILITY, EXPECT_SETTING},
    [KEYWORD_RESET] = {UTILITY, EXPECT_SETTING},
    [KEYWORD_EXPLAIN] = {UTILITY, EXPECT_EXPLAINED_COMMAND},
    [KEYWORD_CREATE] = {UTILITY | SQL_CREATES, EXPECT_CREATED_KIND},
    [KEYWORD_ALTER] = {UTILITY, EXPECT_DATABASE},
    [KEYWORD_DECLARE] = {UTILITY, EXPECT_WITH_HOLD},
    [KEYWORD_PREPARE] = {UTILITY, EXPECT_PREPARED_NAME},
    [KEYWORD_EXECUTE] = {UTILITY, EXPECT_EXECUTED_NAME},
    [KEYWORD_LISTEN] = {UTILITY | SQL_LISTENS, EXPECT_NOTHING},
    [KEYWORD_UNLISTEN] = {UTILITY | SQL_RELEASES, EXPECT_NOTHING},
    [KEYWORD_CLOSE] = {UTILITY | SQL_RELEASES, EXPECT_NOTHING},
    [KEYWORD_DROP] = {UTILITY | SQL_RELEASES, EXPECT_DATABASE},
    [KEYWORD_DISCARD] = {UTILITY | SQL_RELEASES, EXPECT_DISCARDED},
    [KEYWORD_DEALLOCATE] = {UTILITY | SQL_RELEASES, EXPECT_DEALLOCATED_NAME},
    [KEYWORD_CALL] = {UTILITY | SQL_OPAQUE, EXPECT_NOTHING},
    [KEYWORD_DO] = {UTILITY | SQL_OPAQUE, EXPECT_DO_BODY},
};

static void conclude(const struct sql_step *step, uint32_t effects)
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
    level->statement.only_defines |= step->keyword == KEYWORD_GRANT;
    if (command->expecting == EXPECT_COMMAND) {
        conclude(step, step->token == TOKEN_OPEN ? 0 : UTILITY);
    } else if (level->language == LANGUAGE_PLPGSQL && step->keyword == KEYWORD_EXECUTE) {
        level->executes = true;
        conclude(step, 0);
    } else if (level->language == LANGUAGE_PLPGSQL && step->keyword == KEYWORD_DECLARE) {
        conclude(step, 0); /* of variables */
    } else {
        level->has_command |= level->language == LANGUAGE_FRAGMENT;
        level->effects |= command->effects;
        level->statement.expecting = command->expecting;
    }
}

/* Only two of the statements that EXPLAIN takes can matter, and none of its options is named like them. */
static void take_explained_command(const struct sql_step *step)
{
    bool is_option = step->keyword == KEYWORD_OTHER_COMMAND; /* ANALYZE */
    if (commands[step->keyword].expecting != EXPECT_COMMAND && !is_option)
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
        level->statement.name = sql_names_add(step->names, level, kind, sql_identifier(level));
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
        sql_names_drop(step->names, step->level->statement.name);
    conclude(step, is_statement ? SQL_PREPARES : 0);
}

static void take_deallocated_name(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    if (level->language != LANGUAGE_SQL) {
        conclude(step, SQL_HIDDEN_DEALLOCATE);
        return;
    }
    if (step->token == TOKEN_SEMICOLON)
        return;
    /* PREPARE is noise before a name, and a name otherwise. */
    sql_names_drop(step->names, level->statement.name);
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
    if (step->level->language != LANGUAGE_SQL)
        conclude(step, SQL_HIDDEN_DEALLOCATE);
    else
        conclude(step, step->keyword == KEYWORD_ALL ? SQL_DISCARDS_ALL : 0);
}

static void take_do_language(const struct sql_step *step)
{
    if (!bytes_equal(sql_token_text(&step->level->tokenizer), bytes_of_text("plpgsql")))
        step->level->effects |= SQL_UNREADABLE;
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
    case EXPECT_DATABASE:
        conclude(step, step->keyword == KEYWORD_DATABASE ? SQL_NEEDS_DATABASE : 0);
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

/* Names that matter wherever they stand, quoted or not. */
static void notice_name(struct sql_level *level, enum sql_keyword name)
{
    const struct sql_statement *statement = &level->statement;
    if (statement->only_defines)
        return;
    if (name == KEYWORD_ADVISORY_LOCK)
        level->effects |= SQL_LOCKS;
    else if (name == KEYWORD_ADVISORY_UNLOCK)
        level->effects |= SQL_RELEASES;
    else if (name == KEYWORD_PG_SETTINGS && statement->in_update_target)
        level->effects |= SQL_SETS_BUILTIN;
    else if (name == KEYWORD_PG_SEQUENCES || statement->follows_field_dot) /* (x).f is a way to write f(x) */
        sql_sequence_use_unnamed(level, name);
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
        level->effects |= statement->selects_into ? SQL_CREATES : 0;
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
    case KEYWORD_UESCAPE: /* too late: the name or the code before it has been read with the usual escapes */
        if (statement->last_token == TOKEN_QUOTED_NAME || statement->command == KEYWORD_DO)
            level->effects |= SQL_UNREADABLE;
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
        if (statement->only_defines)
            return;
        if (statement->last_keyword == KEYWORD_SET_CONFIG)
            sql_call_open(level);
        else if (statement->last_keyword == KEYWORD_TAINTING)
            level->effects |= SQL_TAINTS | SQL_UNREADABLE;
        else if (statement->last_keyword == KEYWORD_DBLINK_CONNECT)
            level->effects |= SQL_TAINTS;
        else if (statement->last_keyword == KEYWORD_DBLINK_DISCONNECT)
            level->effects |= SQL_UNLINKS;
        else if (statement->last_keyword == KEYWORD_SLOT_MAKER)
            level->effects |= SQL_MAKES_SLOT;
        else
            sql_sequence_open(level);
    } else if (token == TOKEN_CLOSE && statement->depth > 0) {
        statement->depth--;
    } else if (token == TOKEN_DOT && statement->last_keyword == KEYWORD_PG_TEMP) {
        if (statement->command == KEYWORD_CREATE || statement->selects_into)
            level->effects |= SQL_MAKES_TEMPORARY;
    } else if (token == TOKEN_LOST) {
        level->effects |= SQL_UNREADABLE | SQL_OPAQUE | SQL_HIDDEN_DEALLOCATE | SQL_NOT_PLANNABLE;
    }
}

static bool ends_statement(const struct sql_step *step)
{
    const struct sql_statement *statement = &step->level->statement;
    if (statement->expecting == EXPECT_ATOMIC_END)
        return false;
    if (step->token == TOKEN_SEMICOLON)
        return true;
    if (step->level->language != LANGUAGE_PLPGSQL || statement->depth > 0 || statement->only_defines)
        return false;
    return step->keyword == KEYWORD_BEGIN || step->keyword == KEYWORD_THEN || step->keyword == KEYWORD_ELSE ||
           step->keyword == KEYWORD_LOOP;
}

/* In quotes a word is no keyword, but it still names a function or a schema. */
static enum sql_keyword meaning_in_quotes(enum sql_keyword name)
{
    bool names_object = name == KEYWORD_SET_CONFIG || name == KEYWORD_CURRVAL || name == KEYWORD_NEXTVAL ||
                        name == KEYWORD_ADVISORY_LOCK || name == KEYWORD_ADVISORY_UNLOCK ||
                        name == KEYWORD_PG_TEMP || name == KEYWORD_PG_SETTINGS ||
                        name == KEYWORD_PG_CATALOG || name == KEYWORD_TYPE_NAME || name == KEYWORD_SETVAL ||
                        name == KEYWORD_PG_SEQUENCES || name == KEYWORD_REGCLASS ||
                        name == KEYWORD_TAINTING || name == KEYWORD_DBLINK_CONNECT ||
                        name == KEYWORD_DBLINK_DISCONNECT || name == KEYWORD_SLOT_MAKER;
    return names_object ? name : KEYWORD_NONE;
}

void sql_statement_take(struct sql_level *level, struct buffer *names, enum sql_token token)
{
    struct sql_statement *statement = &level->statement;
    struct sql_step step = {level, names, token, KEYWORD_NONE};
    if (sql_step_is_name(&step))
        step.keyword = sql_keyword_find(sql_token_text(&level->tokenizer));
    if (token == TOKEN_QUOTED_NAME)
        step.keyword = meaning_in_quotes(step.keyword);

    if (statement->expecting != EXPECT_NOTHING)
        follow_grammar(&step);
    if (statement->call_count > 0)
        sql_call_take(&step);
    if (statement->sequence_depth > 0)
        sql_sequence_take(&step);
    if (step.keyword != KEYWORD_NONE) {
        notice_name(level, step.keyword);
        notice_keyword(level, step.keyword);
    } else {
        notice_symbol(level, token);
    }

    if (ends_statement(&step)) {
        *statement = (struct sql_statement){0};
        return;
    }
    statement->follows_field_dot = token == TOKEN_DOT && statement->last_token == TOKEN_CLOSE;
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
