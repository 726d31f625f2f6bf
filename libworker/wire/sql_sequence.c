#include "wire/sql_sequence.h"

enum {
    NEEDS_NAME = SQL_READS_SEQUENCE | SQL_LOCKS_SEQUENCE
};

static const uint32_t effects_of_name[KEYWORD_COUNT] = {
    [KEYWORD_NEXTVAL] = SQL_ADVANCES_SEQUENCE,
    [KEYWORD_SETVAL] = SQL_ADVANCES_SEQUENCE | SQL_LOCKS_SEQUENCE,
    [KEYWORD_CURRVAL] = SQL_READS_SEQUENCE,
    [KEYWORD_PG_SEQUENCES] = SQL_LOCKS_SEQUENCE,
};

void sql_sequence_use_unnamed(struct sql_level *level, enum sql_keyword name)
{
    uint32_t effects = effects_of_name[name];
    level->effects |= effects | (effects & NEEDS_NAME ? SQL_UNNAMED_SEQUENCE : 0);
}

void sql_sequence_open(struct sql_level *level)
{
    uint32_t effects = effects_of_name[level->statement.last_keyword];
    level->effects |= effects;
    if (effects & NEEDS_NAME)
        level->statement.sequence_depth = level->statement.depth;
}

/* Strings, the client's parameters, casts, and pg_get_serial_sequence() of these. */
static bool keeps_name_plain(const struct sql_step *step)
{
    const struct sql_level *level = step->level;
    const struct sql_statement *statement = &level->statement;
    struct bytes text = sql_token_text(&level->tokenizer);
    switch (step->token) {
    case TOKEN_STRING: /* the text is searched for a name and a quote; format() may fill one in */
        return level->tokenizer.quote == '\'' && memchr(text.data, '%', text.size) == NULL;
    case TOKEN_PARAMETER:
        return level->language == LANGUAGE_SQL && statement->command != KEYWORD_PREPARE;
    case TOKEN_OPEN:
    case TOKEN_CLOSE:
    case TOKEN_COMMA:
    case TOKEN_DOT:
    case TOKEN_CAST:
        return true;
    default:
        break;
    }
    if (statement->last_token == TOKEN_CAST)
        return true;
    if (step->keyword == KEYWORD_TYPE_NAME) /* anywhere else, it is a column */
        return statement->last_token == TOKEN_DOT || statement->last_keyword == KEYWORD_AS;
    return step->keyword == KEYWORD_REGCLASS || step->keyword == KEYWORD_PG_CATALOG ||
           step->keyword == KEYWORD_CAST || step->keyword == KEYWORD_AS;
}

void sql_sequence_take(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    if (!keeps_name_plain(step))
        step->level->effects |= SQL_UNNAMED_SEQUENCE;
    if (statement->depth == statement->sequence_depth &&
        (step->token == TOKEN_CLOSE || step->token == TOKEN_COMMA))
        statement->sequence_depth = 0;
}
