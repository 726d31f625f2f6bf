#include "sql/lookup.h"

#include <stdio.h>

#include "protocol/writer.h"
#include "sql/keyword.h"
#include "sql/token.h"

struct parser {
    struct sql_lookup *lookup;
    struct sql_tokenizer tokenizer;
    struct bytes sql;
    struct bytes input;
    struct bytes ending;
    enum sql_token token; /* the next to be taken */
    size_t offset;        /* of the first byte after the token before it */
    uint8_t last_byte;    /* of that token, which tells apart those of TOKEN_OTHER */
    char name[SQL_LOOKUP_NAME_MAX + 1];
};

static void advance(struct parser *parser)
{
    parser->offset = parser->sql.size - parser->input.size;
    parser->token = sql_next_token(&parser->tokenizer, &parser->input);
    size_t taken = parser->sql.size - parser->input.size;
    parser->last_byte = taken > 0 ? parser->sql.data[taken - 1] : 0;
    if (parser->token == TOKEN_NONE)
        parser->token = sql_next_token(&parser->tokenizer, &parser->ending);
}

static bool take_if(struct parser *parser, bool matches)
{
    if (matches)
        advance(parser);
    return matches;
}

static bool take(struct parser *parser, enum sql_token token)
{
    return take_if(parser, parser->token == token);
}

static bool take_word(struct parser *parser, const char *word)
{
    return take_if(parser, parser->token == TOKEN_WORD &&
                               bytes_equal(sql_token_text(&parser->tokenizer), bytes_of_text(word)));
}

static bool take_star(struct parser *parser)
{
    return take_if(parser, parser->token == TOKEN_OTHER && parser->last_byte == '*');
}

static bool take_digits(struct parser *parser)
{
    return take_if(parser,
                   parser->token == TOKEN_OTHER && parser->last_byte >= '0' && parser->last_byte <= '9');
}

static bool take_parameter(struct parser *parser)
{
    char digits[sizeof "65536"];
    (void)snprintf(digits, sizeof digits, "%d", parser->lookup->parameters + 1);
    bool is_next = parser->token == TOKEN_PARAMETER &&
                   bytes_equal(sql_token_text(&parser->tokenizer), bytes_of_text(digits));
    parser->lookup->parameters += is_next;
    return take_if(parser, is_next);
}

static bool take_name(struct parser *parser)
{
    struct bytes text = sql_token_text(&parser->tokenizer);
    bool is_name = parser->token == TOKEN_QUOTED_NAME ||
                   (parser->token == TOKEN_WORD && !sql_keyword_is_reserved(sql_word_find(text).keyword));
    if (!is_name || text.size == 0 || text.size > SQL_LOOKUP_NAME_MAX)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < ' ' || text.data[i] > '~' || strchr("\"'\\", text.data[i]) != NULL)
            return false;
        parser->name[i] = (char)text.data[i];
    }
    parser->name[text.size] = '\0';
    return take_if(parser, true);
}

static void add_column(struct parser *parser, enum sql_column_role role)
{
    write_u8(&parser->lookup->columns, (uint8_t)role);
    write_text(&parser->lookup->columns, parser->name);
}

/* Leaves its last part in `name`. */
static bool take_column(struct parser *parser)
{
    while (take_name(parser)) {
        if (!take(parser, TOKEN_DOT))
            return true;
    }
    return false;
}

static bool take_item(struct parser *parser)
{
    if (take_column(parser))
        add_column(parser, SQL_COLUMN_NAMED);
    else if (!take_star(parser) && !take_digits(parser))
        return false;
    return !take_word(parser, "as") || take_name(parser);
}

static bool take_table(struct parser *parser)
{
    struct sql_lookup *lookup = parser->lookup;
    size_t offset = parser->offset;
    while (offset < parser->sql.size && parser->sql.data[offset] <= ' ')
        offset++;
    lookup->table_position = (uint32_t)offset + 1;
    if (!take_name(parser) || parser->sql.data[offset] == '/' || parser->sql.data[offset] == '-')
        return false;
    size_t size = (size_t)snprintf(lookup->table, sizeof lookup->table, "\"%s\"", parser->name);
    if (take(parser, TOKEN_DOT)) {
        if (!take_name(parser))
            return false;
        (void)snprintf(lookup->table + size, sizeof lookup->table - size, ".\"%s\"", parser->name);
    }
    bool needs_alias = take_word(parser, "as");
    return take_name(parser) || !needs_alias;
}

static bool take_condition(struct parser *parser)
{
    if (!take_column(parser))
        return false;
    if (take(parser, TOKEN_EQUALS)) {
        add_column(parser, SQL_COLUMN_COMPARED);
        return take_parameter(parser);
    }
    add_column(parser, SQL_COLUMN_TESTED);
    return take_word(parser, "is") &&
           (take_word(parser, "null") || (take_word(parser, "not") && take_word(parser, "null")));
}

/* Among nothing but ANDs, parentheses change nothing. */
static bool take_conditions(struct parser *parser)
{
    do {
        while (take(parser, TOKEN_OPEN))
            continue;
        if (!take_condition(parser))
            return false;
        while (take(parser, TOKEN_CLOSE))
            continue;
    } while (take_word(parser, "and"));
    return parser->lookup->parameters > 0;
}

static bool take_order(struct parser *parser)
{
    do {
        if (!take_column(parser))
            return false;
        add_column(parser, SQL_COLUMN_NAMED);
        if (!take_word(parser, "asc"))
            take_word(parser, "desc");
    } while (take(parser, TOKEN_COMMA));
    return true;
}

static bool take_limit(struct parser *parser)
{
    parser->lookup->limit_is_parameter = take_parameter(parser);
    return parser->lookup->limit_is_parameter || take_digits(parser);
}

static bool take_statement(struct parser *parser)
{
    if (!take_word(parser, "select"))
        return false;
    do {
        if (!take_item(parser))
            return false;
    } while (take(parser, TOKEN_COMMA));
    if (!take_word(parser, "from") || !take_table(parser) || !take_word(parser, "where") ||
        !take_conditions(parser))
        return false;
    if (take_word(parser, "order") && !(take_word(parser, "by") && take_order(parser)))
        return false;
    if (take_word(parser, "limit") && !take_limit(parser))
        return false;
    take(parser, TOKEN_SEMICOLON);
    return parser->token == TOKEN_NONE;
}

bool sql_lookup_read(struct sql_lookup *lookup, struct bytes sql, unsigned dialect)
{
    *lookup = (struct sql_lookup){0};
    struct parser parser = {.lookup = lookup, .sql = sql, .input = sql, .ending = bytes_of_text("\n")};
    sql_tokenizer_begin(&parser.tokenizer, dialect);
    advance(&parser);
    return sql.size <= SQL_LOOKUP_MAX_BYTES && take_statement(&parser);
}
