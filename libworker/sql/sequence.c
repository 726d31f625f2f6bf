#include "sql/sequence.h"

#include "sql/mention.h"

struct bytes sql_relation_in(struct bytes text, uint8_t *name)
{
    size_t size = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size && size < SQL_TOKEN_TEXT_MAX; at++) {
        uint8_t byte = text.data[at];
        bool doubled = quoted && byte == '"' && at + 1 < text.size && text.data[at + 1] == '"';
        at += doubled;
        if (byte == '"' && !doubled)
            quoted = !quoted;
        else if (byte == '.' && !quoted)
            size = 0;
        else if (quoted || byte > ' ')
            name[size++] = quoted ? byte : ascii_lower(byte);
    }
    return (struct bytes){name, size};
}

/* Strings, casts, and pg_get_serial_sequence() of these. */
static bool keeps_name_plain(const struct sql_step *step)
{
    const struct sql_statement *statement = &step->level->statement;
    switch (step->token) {
    case TOKEN_STRING:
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
    struct sql_level *level = step->level;
    struct sql_statement *statement = &level->statement;
    if (!keeps_name_plain(step))
        level->effects |= SQL_UNNAMED_SEQUENCE;
    /* An insert into a table advances its sequences, so that use serves for either. */
    if (step->token == TOKEN_STRING && statement->last_token != TOKEN_COMMA) {
        uint8_t room[SQL_TOKEN_TEXT_MAX];
        struct bytes name = sql_relation_in(sql_token_text(&level->tokenizer), room);
        sql_mention(step, sql_cut_name(name, level->tokenizer.dialect), SQL_USE_INSERT);
    }
    if (statement->depth == statement->sequence_depth &&
        (step->token == TOKEN_CLOSE || step->token == TOKEN_COMMA))
        statement->sequence_depth = 0;
}
