#include "activity/mask.h"

#include "base/memory.h"
#include "base/table.h"
#include "sql/dialect.h"
#include "sql/token.h"

enum {
    TEXT_MAX = 256 * 1024
};

enum word {
    WORD_OTHER,
    WORD_IN,
    WORD_ARRAY,
    WORD_VALUES,
    WORD_QUERY, /* begins one */
    WORD_CONSTANT,
    WORD_TEST, /* the constant after it is syntax */
    WORD_SET,
    WORD_INSTANT,
    WORD_TO,
    WORD_DEFINE,
    WORD_ROLE,
    WORD_PASSWORD
};

/* A place in the output, to go back to. */
struct mark {
    uint64_t hash;
    size_t size;
};

struct masker {
    struct buffer *text;
    uint64_t hash;
    bool is_spaced; /* the present token has a gap before it */
    uint8_t last_token;
    uint8_t last_word;
    bool after_operand;
    uint8_t held; /* a sign, point, comma or semicolon, until the next token shows whether it is wanted */
    bool held_is_spaced;

    uint32_t words; /* of the present command */
    uint8_t command;
    bool defines_role;
    bool words_are_values;

    uint32_t depth;
    uint32_t hidden_depth; /* not 0: nothing is shown until the depth is less */
    uint32_t list_depth;   /* not 0: a list has begun there, unless it turns out to be a query */
    uint32_t row_depth;    /* not 0: that of the rows of a VALUES */
    struct mark list;
    struct mark first_string;
    bool has_string;
    struct masked result;
};

static enum word word_of(struct bytes text)
{
#define IS(word) (memcmp(text.data, word, sizeof(word) - 1) == 0)
    switch (text.size) {
    case 2:
        return IS("in") ? WORD_IN : IS("is") ? WORD_TEST : IS("to") ? WORD_TO : WORD_OTHER;
    case 3:
        return IS("not") ? WORD_TEST : IS("set") ? WORD_SET : WORD_OTHER;
    case 4:
        if (IS("null") || IS("true"))
            return WORD_CONSTANT;
        return IS("with") ? WORD_QUERY : IS("role") || IS("user") ? WORD_ROLE : WORD_OTHER;
    case 5:
        if (IS("begin") || IS("start"))
            return WORD_INSTANT;
        if (IS("array") || IS("false"))
            return IS("array") ? WORD_ARRAY : WORD_CONSTANT;
        return IS("table") ? WORD_QUERY : IS("alter") ? WORD_DEFINE : IS("group") ? WORD_ROLE : WORD_OTHER;
    case 6:
        return IS("select")   ? WORD_QUERY
               : IS("values") ? WORD_VALUES
               : IS("create") ? WORD_DEFINE
                              : WORD_OTHER;
    case 7:
        return IS("release") ? WORD_INSTANT : WORD_OTHER;
    case 8:
        return IS("password") ? WORD_PASSWORD : WORD_OTHER;
    case 9:
        return IS("savepoint") ? WORD_INSTANT : WORD_OTHER;
    default:
        return WORD_OTHER;
    }
#undef IS
}

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static struct mark here(const struct masker *masker)
{
    return (struct mark){masker->hash, masker->text != NULL ? buffer_size(masker->text) : 0};
}

static void go_back(struct masker *masker, struct mark mark)
{
    masker->hash = mark.hash;
    if (masker->text != NULL)
        masker->text->end = masker->text->start + (uint32_t)mark.size;
}

static void show(struct masker *masker, struct bytes shown, bool is_spaced)
{
    if (masker->text == NULL || buffer_size(masker->text) > TEXT_MAX)
        return;
    if (is_spaced && buffer_size(masker->text) > 0)
        buffer_append(masker->text, " ", 1);
    buffer_append(masker->text, shown.data, shown.size);
}

static void put_symbol(struct masker *masker, uint8_t symbol, bool is_spaced)
{
    masker->hash = (masker->hash ^ symbol) * UINT64_C(0x100000001b3);
    show(masker, (struct bytes){&symbol, 1}, is_spaced);
}

static void put_held(struct masker *masker)
{
    if (masker->held != 0)
        put_symbol(masker, masker->held, masker->held_is_spaced);
    masker->held = 0;
}

static void put(struct masker *masker, uint8_t symbol)
{
    put_held(masker);
    put_symbol(masker, symbol, masker->is_spaced);
}

static void hold(struct masker *masker, uint8_t symbol)
{
    put_held(masker);
    masker->held = symbol;
    masker->held_is_spaced = masker->is_spaced;
}

static void put_name(struct masker *masker, struct bytes name, struct bytes as_written)
{
    put_held(masker);
    masker->hash = hash_bytes(name.data, name.size, masker->hash);
    show(masker, as_written, masker->is_spaced);
}

static void put_number(struct masker *masker)
{
    if (masker->held == '-' || masker->held == '.') {
        masker->is_spaced = masker->held_is_spaced;
        masker->held = 0;
    }
    put(masker, '?');
}

/* A setting's value needs no quotes, and a password is still one when they have been forgotten. */
static bool is_value(const struct masker *masker)
{
    return masker->words_are_values || (masker->defines_role && masker->last_word == WORD_PASSWORD);
}

static void take_word(struct masker *masker, enum word word, struct bytes name, struct bytes as_written)
{
    if (masker->words == 0)
        masker->command = word;
    masker->result.is_instant &= masker->command == WORD_INSTANT || masker->command == WORD_SET;
    masker->defines_role |= masker->words == 1 && masker->command == WORD_DEFINE && word == WORD_ROLE;
    masker->words++;
    if (is_value(masker) || (word == WORD_CONSTANT && masker->last_word != WORD_TEST))
        put(masker, '?');
    else
        put_name(masker, name, as_written);
    masker->words_are_values |= word == WORD_TO && masker->command == WORD_SET;
    masker->result.has_password |= word == WORD_PASSWORD && masker->command == WORD_DEFINE;
    if (word == WORD_VALUES)
        masker->row_depth = masker->depth + 1;
}

static void take_quoted_name(struct masker *masker, struct bytes name)
{
    put(masker, is_value(masker) ? '?' : '"');
    masker->is_spaced = false;
    if (!is_value(masker)) {
        put_name(masker, name, name);
        put(masker, '"');
    }
}

static void fold_list(struct masker *masker, uint32_t depth)
{
    masker->held = 0;
    go_back(masker, masker->list);
    for (int i = 0; i < 3; i++)
        put_symbol(masker, '.', false);
    masker->hidden_depth = depth;
}

static void take_open(struct masker *masker, uint8_t symbol)
{
    masker->depth++;
    if (masker->held == ',' && masker->depth == masker->row_depth) {
        masker->held = 0;
        masker->hidden_depth = masker->depth;
        return;
    }
    put(masker, symbol);
    if (masker->last_word == WORD_IN || (masker->last_word == WORD_ARRAY && symbol == '[')) {
        masker->list = here(masker);
        masker->list_depth = masker->depth;
    }
}

static void take_hidden(struct masker *masker, enum sql_token token, uint8_t symbol)
{
    masker->depth += token == TOKEN_OPEN;
    if (token != TOKEN_CLOSE || masker->depth-- > masker->hidden_depth)
        return;
    if (masker->hidden_depth != masker->row_depth)
        put_symbol(masker, symbol, false);
    masker->hidden_depth = 0;
}

static void end_command(struct masker *masker)
{
    if (masker->held != ';')
        hold(masker, ';');
    masker->words = masker->depth = masker->row_depth = 0;
    masker->defines_role = masker->words_are_values = false;
}

static void take_symbols(struct masker *masker, enum sql_token token, uint8_t last)
{
    bool is_sign = last == '-' && !masker->after_operand;
    if (token == TOKEN_CAST || token == TOKEN_ARROW) {
        put(masker, last == '>' ? '=' : ':');
        put_symbol(masker, last, false);
    } else if (is_sign || token == TOKEN_COMMA || token == TOKEN_DOT) {
        hold(masker, last);
    } else {
        put(masker, last);
    }
    masker->depth -= token == TOKEN_CLOSE && masker->depth > 0;
    masker->words_are_values |= token == TOKEN_EQUALS && masker->command == WORD_SET;
}

static void take_shown(struct masker *masker, enum sql_token token, enum word word, struct bytes text,
                       const uint8_t *end)
{
    if (masker->depth < masker->row_depth && token != TOKEN_OPEN && token != TOKEN_COMMA)
        masker->row_depth = 0;
    if (token == TOKEN_WORD)
        take_word(masker, word, text, (struct bytes){end - text.size, text.size});
    else if (token == TOKEN_QUOTED_NAME)
        take_quoted_name(masker, text);
    else if (token == TOKEN_STRING || token == TOKEN_PARAMETER)
        put(masker, '?');
    else if (token == TOKEN_OPEN)
        take_open(masker, end[-1]);
    else if (token == TOKEN_SEMICOLON)
        end_command(masker);
    else if (is_digit(end[-1]))
        put_number(masker);
    else
        take_symbols(masker, token, end[-1]);
}

/* `end` is just past the token, unless that is a string or a quoted name. */
static void take_token(struct masker *masker, enum sql_token token, struct bytes text, const uint8_t *end)
{
    enum word word = token == TOKEN_WORD && masker->hidden_depth == 0 ? word_of(text) : WORD_OTHER;
    if (masker->list_depth != 0 && token != TOKEN_OPEN) {
        if (word != WORD_QUERY && word != WORD_VALUES)
            fold_list(masker, masker->list_depth);
        masker->list_depth = 0;
    }
    if (masker->hidden_depth != 0)
        take_hidden(masker, token, end[-1]);
    else
        take_shown(masker, token, word, text, end);
    if (token == TOKEN_STRING && !masker->has_string) {
        masker->has_string = true;
        masker->first_string = here(masker);
    }
    masker->last_token = (uint8_t)token;
    masker->last_word = (uint8_t)word;
    masker->after_operand = token == TOKEN_OTHER  ? is_digit(end[-1])
                            : token == TOKEN_WORD ? word == WORD_OTHER
                                                  : token != TOKEN_OPEN && token != TOKEN_COMMA &&
                                                        token != TOKEN_EQUALS && token != TOKEN_ARROW;
}

/* The tokenizer gives only a number's first digits: not its fraction, exponent or letters. */
static void skip_number(struct bytes *input)
{
    size_t size = 0;
    for (uint8_t last = 0; size < input->size; last = ascii_lower(input->data[size++])) {
        uint8_t next = ascii_lower(input->data[size]);
        uint8_t after = size + 1 < input->size ? input->data[size + 1] : 0;
        bool is_letter = next >= 'a' && next <= 'z' && after != '\''; /* or else it begins a string */
        bool is_sign = (next == '-' || next == '+') && last == 'e' && is_digit(after);
        if (!is_digit(next) && next != '.' && next != '_' && !is_letter && !is_sign)
            break;
    }
    input->data += size;
    input->size -= size;
}

/* Whether the bytes from `start` to `end`, which end in a token, begin with a space or a comment. */
static bool has_gap(const struct masker *masker, const uint8_t *start, const uint8_t *end)
{
    if (masker->last_token == TOKEN_STRING && start[-1] <= ' ')
        return true;
    return start < end && (start[0] <= ' ' || (end - start > 2 && (start[0] == '-' || start[0] == '/')));
}

struct masked mask_statement(struct mask_source source, struct buffer *text)
{
    struct masker masker = {.text = text, .result.is_instant = true};
    struct sql_tokenizer tokenizer;
    sql_tokenizer_begin(&tokenizer, source.dialect);
    struct bytes input = source.sql;
    const uint8_t *start = input.data;
    for (enum sql_token token; (token = sql_next_token(&tokenizer, &input)) != TOKEN_NONE;) {
        if (token == TOKEN_STRING_PART || token == TOKEN_LOST)
            continue;
        const uint8_t *end = input.data;
        if (token == TOKEN_OTHER && is_digit(end[-1]))
            skip_number(&input);
        masker.is_spaced = text != NULL && has_gap(&masker, start, end);
        take_token(&masker, token, sql_token_text(&tokenizer), end);
        start = input.data;
    }

    /* These bytes end whatever token is waiting, unless quotes or a comment were left open. */
    struct bytes ending = {(const uint8_t *)"\n;", source.is_cut ? 0 : 2};
    enum sql_token token;
    while ((token = sql_next_token(&tokenizer, &ending)) != TOKEN_NONE && token != TOKEN_SEMICOLON) {
        if (token == TOKEN_STRING_PART || token == TOKEN_LOST)
            continue;
        masker.is_spaced = text != NULL && has_gap(&masker, start, input.data);
        take_token(&masker, token, sql_token_text(&tokenizer), input.data);
    }
    if (token != TOKEN_SEMICOLON) {
        /* A quote within a value has turned the rest inside out. */
        if (masker.has_string && !source.is_cut)
            go_back(&masker, masker.first_string);
        else if (masker.hidden_depth != 0 && masker.hidden_depth != masker.row_depth)
            put_symbol(&masker, ')', false);
        masker.held = 0;
        masker.is_spaced = true;
        put_name(&masker, bytes_of_text("..."), bytes_of_text("..."));
    } else if (masker.held != ';') {
        put_held(&masker);
    }
    masker.result.fingerprint = hash_bytes("", 0, masker.hash) | 1;
    return masker.result;
}
