/* Each state has one step. A step sees at least one byte, and either takes some or changes the state. */
#include "sql/token.h"

#include "base/memory.h"

enum state {
    BETWEEN_TOKENS,
    IN_WORD,
    AFTER_U_AMPERSAND,
    AFTER_DASH,
    AFTER_SLASH,
    AFTER_COLON,
    AFTER_EQUALS,
    IN_LINE_COMMENT,
    IN_COMMENT,
    IN_COMMENT_AFTER_SLASH,
    IN_COMMENT_AFTER_STAR,
    IN_QUOTES,
    AFTER_BACKSLASH,
    IN_NUMERIC_ESCAPE,
    AFTER_QUOTE,
    IN_GAP, /* after a string, which goes on if a newline and another quote follow */
    IN_GAP_AFTER_DASH,
    IN_GAP_COMMENT,
    AFTER_DOLLAR,
    IN_PARAMETER,
    IN_OPENING_TAG,
    IN_DOLLAR_QUOTES,
    IN_CLOSING_TAG,
    LOST
};

enum unicode_step {
    NO_UNICODE_NAME,
    IN_UNICODE_NAME,
    AFTER_UNICODE_NAME,
    AFTER_UESCAPE
};

enum escapes {
    ESCAPES_NONE,
    ESCAPES_C,      /* E'...' */
    ESCAPES_UNICODE /* U&'...' */
};

/* For each byte that can be part of a word, its lower case; otherwise 0. */
static uint8_t word_bytes[256];

__attribute__((constructor)) static void list_word_bytes(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        if (byte >= 'A' && byte <= 'Z')
            word_bytes[byte] = (uint8_t)(byte - 'A' + 'a');
        else if ((byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9') || byte == '_' || byte == '$' ||
                 byte >= 0x80)
            word_bytes[byte] = (uint8_t)byte;
    }
}

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

/* The server refuses the other control characters, so they may as well count. */
static bool is_space(uint8_t byte)
{
    return byte <= ' ';
}

static bool is_newline(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

static struct bytes take(struct bytes *input, size_t size)
{
    struct bytes taken = {input->data, size};
    input->data += size;
    input->size -= size;
    return taken;
}

static bool take_if(struct bytes *input, uint8_t byte)
{
    if (input->data[0] != byte)
        return false;
    take(input, 1);
    return true;
}

static struct bytes take_until(struct bytes *input, uint8_t stop)
{
    const uint8_t *found = memchr(input->data, stop, input->size);
    return take(input, found == NULL ? input->size : (size_t)(found - input->data));
}

static struct bytes take_until_either(struct bytes *input, uint8_t stop, uint8_t other_stop)
{
    size_t size = 0;
    while (size < input->size && input->data[size] != stop && input->data[size] != other_stop)
        size++;
    return take(input, size);
}

static struct bytes take_digits(struct bytes *input)
{
    size_t size = 0;
    while (size < input->size && is_digit(input->data[size]))
        size++;
    return take(input, size);
}

static enum sql_token go(struct sql_tokenizer *tokenizer, enum state state)
{
    tokenizer->state = state;
    return TOKEN_NONE;
}

static enum sql_token finish(struct sql_tokenizer *tokenizer, enum sql_token token)
{
    tokenizer->state = BETWEEN_TOKENS;
    return token;
}

static void clear_text(struct sql_tokenizer *tokenizer)
{
    tokenizer->text_size = 0;
    tokenizer->text_is_cut = false;
}

static void add_text(struct sql_tokenizer *tokenizer, struct bytes more)
{
    size_t kept = size_min(more.size, SQL_TOKEN_TEXT_MAX - tokenizer->text_size);
    memcpy(tokenizer->text + tokenizer->text_size, more.data, kept);
    tokenizer->text_size += kept;
    tokenizer->text_is_cut |= kept < more.size;
}

static enum sql_token add_contents(struct sql_tokenizer *tokenizer, struct bytes contents)
{
    add_text(tokenizer, contents);
    tokenizer->part = contents;
    return tokenizer->quote == '"' || contents.size == 0 ? TOKEN_NONE : TOKEN_STRING_PART;
}

static enum sql_token add_unescaped(struct sql_tokenizer *tokenizer, uint32_t character)
{
    bool ascii = character > 0 && character < 0x80;
    memset(tokenizer->unescaped, ascii ? (int)character : SQL_UNKNOWN_BYTE, sizeof(tokenizer->unescaped));
    tokenizer->state = IN_QUOTES;
    return add_contents(tokenizer, (struct bytes){tokenizer->unescaped, ascii ? 1 : 2});
}

static enum sql_token open_quotes(struct sql_tokenizer *tokenizer, uint8_t quote, enum escapes escapes)
{
    clear_text(tokenizer);
    tokenizer->quote = quote;
    tokenizer->escapes = escapes;
    return go(tokenizer, IN_QUOTES);
}

/* One letter may be the prefix of a string. */
static enum sql_token end_letter(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    uint8_t letter = tokenizer->text[0];
    if (letter == 'e' && take_if(input, '\''))
        return open_quotes(tokenizer, '\'', ESCAPES_C);
    if ((letter == 'b' || letter == 'x') && take_if(input, '\''))
        return open_quotes(tokenizer, '\'', ESCAPES_NONE);
    if (letter == 'u' && take_if(input, '&'))
        return go(tokenizer, AFTER_U_AMPERSAND);
    return finish(tokenizer, TOKEN_WORD);
}

static enum sql_token step_word(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    const uint8_t *next = input->data, *end = next + input->size;
    size_t size = tokenizer->text_size;
    for (; next < end && word_bytes[*next] != 0; next++) {
        if (size < SQL_TOKEN_TEXT_MAX)
            tokenizer->text[size++] = word_bytes[*next];
    }
    tokenizer->text_size = (uint8_t)size;
    take(input, (size_t)(next - input->data));
    if (input->size == 0)
        return go(tokenizer, IN_WORD);
    return size == 1 ? end_letter(tokenizer, input) : finish(tokenizer, TOKEN_WORD);
}

static enum sql_token start_symbol(struct sql_tokenizer *tokenizer, uint8_t symbol)
{
    switch (symbol) {
    case '(':
    case '[':
        return TOKEN_OPEN;
    case ')':
    case ']':
        return TOKEN_CLOSE;
    case ',':
        return TOKEN_COMMA;
    case '.':
        return TOKEN_DOT;
    case ';':
        return TOKEN_SEMICOLON;
    case '\'':
        return open_quotes(tokenizer, symbol,
                           (tokenizer->dialect & SQL_BACKSLASH_ESCAPES) ? ESCAPES_C : ESCAPES_NONE);
    case '"':
        return open_quotes(tokenizer, symbol, ESCAPES_NONE);
    case '$':
        return go(tokenizer, AFTER_DOLLAR);
    case '-':
        return go(tokenizer, AFTER_DASH);
    case '/':
        return go(tokenizer, AFTER_SLASH);
    case ':':
        return go(tokenizer, AFTER_COLON);
    case '=':
        return go(tokenizer, AFTER_EQUALS);
    default:
        return TOKEN_OTHER;
    }
}

static enum sql_token step_between_tokens(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    size_t spaces = 0;
    while (spaces < input->size && is_space(input->data[spaces]))
        spaces++;
    take(input, spaces);
    if (input->size == 0)
        return TOKEN_NONE;

    uint8_t first = input->data[0];
    if (is_digit(first)) {
        take_digits(input);
        return TOKEN_OTHER;
    }
    if (word_bytes[first] != 0 && first != '$') {
        clear_text(tokenizer);
        return step_word(tokenizer, input);
    }
    take(input, 1);
    return start_symbol(tokenizer, first);
}

static enum sql_token step_after_u_ampersand(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, '\''))
        return open_quotes(tokenizer, '\'', ESCAPES_UNICODE);
    if (!take_if(input, '"'))
        return finish(tokenizer, TOKEN_OTHER);
    if (tokenizer->unicode_step == NO_UNICODE_NAME)
        tokenizer->unicode_step = IN_UNICODE_NAME;
    return open_quotes(tokenizer, '"', ESCAPES_NONE);
}

static enum sql_token step_after_dash(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    return take_if(input, '-') ? go(tokenizer, IN_LINE_COMMENT) : finish(tokenizer, TOKEN_OTHER);
}

static enum sql_token step_after_slash(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    tokenizer->comment_depth = 1;
    return take_if(input, '*') ? go(tokenizer, IN_COMMENT) : finish(tokenizer, TOKEN_OTHER);
}

static enum sql_token step_after_colon(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, ':'))
        return finish(tokenizer, TOKEN_CAST);
    return finish(tokenizer, take_if(input, '=') ? TOKEN_ARROW : TOKEN_OTHER);
}

static enum sql_token step_after_equals(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    return finish(tokenizer, take_if(input, '>') ? TOKEN_ARROW : TOKEN_EQUALS);
}

static enum sql_token step_line_comment(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    take_until_either(input, '\n', '\r');
    if (input->size == 0)
        return TOKEN_NONE;
    return go(tokenizer, tokenizer->state == IN_GAP_COMMENT ? IN_GAP : BETWEEN_TOKENS);
}

static enum sql_token step_comment(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    take_until_either(input, '*', '/');
    if (input->size == 0)
        return TOKEN_NONE;
    return go(tokenizer, take(input, 1).data[0] == '*' ? IN_COMMENT_AFTER_STAR : IN_COMMENT_AFTER_SLASH);
}

static enum sql_token step_comment_after_slash(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, '*'))
        tokenizer->comment_depth++;
    return go(tokenizer, IN_COMMENT);
}

static enum sql_token step_comment_after_star(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, '/'))
        tokenizer->comment_depth--;
    return go(tokenizer, tokenizer->comment_depth == 0 ? BETWEEN_TOKENS : IN_COMMENT);
}

static enum sql_token step_quotes(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    struct bytes contents = tokenizer->escapes == ESCAPES_NONE
                                ? take_until(input, tokenizer->quote)
                                : take_until_either(input, tokenizer->quote, '\\');
    if (input->size > 0)
        tokenizer->state = take(input, 1).data[0] == '\\' ? AFTER_BACKSLASH : AFTER_QUOTE;
    return add_contents(tokenizer, contents);
}

static enum sql_token start_numeric_escape(struct sql_tokenizer *tokenizer, uint8_t base, uint8_t digits_max)
{
    tokenizer->escape_base = base;
    tokenizer->escape_digits_max = digits_max;
    tokenizer->escape_digits = 0;
    tokenizer->escape_value = 0;
    return go(tokenizer, IN_NUMERIC_ESCAPE);
}

static enum sql_token step_after_backslash(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, '\\'))
        return add_unescaped(tokenizer, '\\');
    if (tokenizer->escapes == ESCAPES_UNICODE)
        return start_numeric_escape(tokenizer, 16, take_if(input, '+') ? 6 : 4);
    if (input->data[0] >= '0' && input->data[0] <= '7')
        return start_numeric_escape(tokenizer, 8, 3);

    struct bytes escaped = take(input, 1);
    switch (escaped.data[0]) {
    case 'x':
        return start_numeric_escape(tokenizer, 16, 2);
    case 'u':
        return start_numeric_escape(tokenizer, 16, 4);
    case 'U':
        return start_numeric_escape(tokenizer, 16, 8);
    case 'b':
        return add_unescaped(tokenizer, '\b');
    case 'f':
        return add_unescaped(tokenizer, '\f');
    case 'n':
        return add_unescaped(tokenizer, '\n');
    case 'r':
        return add_unescaped(tokenizer, '\r');
    case 't':
        return add_unescaped(tokenizer, '\t');
    case 'v':
        return add_unescaped(tokenizer, tokenizer->dialect & SQL_ESCAPES_VERTICAL_TAB ? '\v' : 'v');
    default:
        tokenizer->state = IN_QUOTES;
        return add_contents(tokenizer, escaped);
    }
}

static enum sql_token step_numeric_escape(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    unsigned digit = sql_hex_value(input->data[0]);
    if (digit < tokenizer->escape_base && tokenizer->escape_digits < tokenizer->escape_digits_max) {
        take(input, 1);
        tokenizer->escape_value = tokenizer->escape_value * tokenizer->escape_base + digit;
        tokenizer->escape_digits++;
        return TOKEN_NONE;
    }
    /* \x is the one escape that needs no digits. */
    return add_unescaped(tokenizer, tokenizer->escape_digits == 0 ? 'x' : tokenizer->escape_value);
}

static enum sql_token step_after_quote(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, tokenizer->quote))
        return add_unescaped(tokenizer, tokenizer->quote);
    if (tokenizer->quote == '"')
        return finish(tokenizer, TOKEN_QUOTED_NAME);
    tokenizer->gap_has_newline = false;
    return go(tokenizer, IN_GAP);
}

static enum sql_token step_gap(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (is_space(input->data[0])) {
        tokenizer->gap_has_newline |= is_newline(take(input, 1).data[0]);
        return TOKEN_NONE;
    }
    if (take_if(input, '-'))
        return go(tokenizer, IN_GAP_AFTER_DASH);
    if (tokenizer->gap_has_newline && take_if(input, '\''))
        return go(tokenizer, IN_QUOTES);
    return finish(tokenizer, TOKEN_STRING);
}

static enum sql_token step_gap_after_dash(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, '-'))
        return go(tokenizer, IN_GAP_COMMENT);
    tokenizer->state = AFTER_DASH;
    return TOKEN_STRING;
}

static enum sql_token step_after_dollar(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    clear_text(tokenizer);
    tokenizer->tag[0] = '$';
    tokenizer->tag_size = 1;
    return go(tokenizer, is_digit(input->data[0]) ? IN_PARAMETER : IN_OPENING_TAG);
}

static enum sql_token step_parameter(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    add_text(tokenizer, take_digits(input));
    return input->size == 0 ? TOKEN_NONE : finish(tokenizer, TOKEN_PARAMETER);
}

static enum sql_token add_to_tag(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (tokenizer->tag_size == SQL_DOLLAR_TAG_MAX) {
        tokenizer->state = LOST;
        return TOKEN_LOST;
    }
    uint8_t byte = take(input, 1).data[0];
    tokenizer->tag[tokenizer->tag_size++] = byte;
    if (byte != '$')
        return TOKEN_NONE;
    tokenizer->quote = '$';
    return go(tokenizer, IN_DOLLAR_QUOTES);
}

static enum sql_token step_opening_tag(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    return word_bytes[input->data[0]] != 0 ? add_to_tag(tokenizer, input) : finish(tokenizer, TOKEN_OTHER);
}

static enum sql_token step_dollar_quotes(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    struct bytes contents = take_until(input, '$');
    if (input->size > 0) {
        tokenizer->tag_matched = 0;
        tokenizer->state = IN_CLOSING_TAG;
    }
    return add_contents(tokenizer, contents);
}

static enum sql_token step_closing_tag(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    if (take_if(input, tokenizer->tag[tokenizer->tag_matched]))
        return ++tokenizer->tag_matched == tokenizer->tag_size ? finish(tokenizer, TOKEN_STRING) : TOKEN_NONE;
    tokenizer->state = IN_DOLLAR_QUOTES;
    return add_contents(tokenizer, (struct bytes){tokenizer->tag, tokenizer->tag_matched});
}

static enum sql_token step_lost(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    take(input, input->size);
    return go(tokenizer, LOST);
}

static enum sql_token (*const steps[])(struct sql_tokenizer *, struct bytes *) = {
    [BETWEEN_TOKENS] = step_between_tokens,
    [IN_WORD] = step_word,
    [AFTER_U_AMPERSAND] = step_after_u_ampersand,
    [AFTER_DASH] = step_after_dash,
    [AFTER_SLASH] = step_after_slash,
    [AFTER_COLON] = step_after_colon,
    [AFTER_EQUALS] = step_after_equals,
    [IN_LINE_COMMENT] = step_line_comment,
    [IN_COMMENT] = step_comment,
    [IN_COMMENT_AFTER_SLASH] = step_comment_after_slash,
    [IN_COMMENT_AFTER_STAR] = step_comment_after_star,
    [IN_QUOTES] = step_quotes,
    [AFTER_BACKSLASH] = step_after_backslash,
    [IN_NUMERIC_ESCAPE] = step_numeric_escape,
    [AFTER_QUOTE] = step_after_quote,
    [IN_GAP] = step_gap,
    [IN_GAP_AFTER_DASH] = step_gap_after_dash,
    [IN_GAP_COMMENT] = step_line_comment,
    [AFTER_DOLLAR] = step_after_dollar,
    [IN_PARAMETER] = step_parameter,
    [IN_OPENING_TAG] = step_opening_tag,
    [IN_DOLLAR_QUOTES] = step_dollar_quotes,
    [IN_CLOSING_TAG] = step_closing_tag,
    [LOST] = step_lost,
};

/* The second byte of a character is no backslash, capital or symbol, whatever it looks like. */
static enum sql_token step_second_byte(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    switch (tokenizer->state) {
    case IN_WORD:
        add_text(tokenizer, take(input, 1));
        return TOKEN_NONE;
    case IN_QUOTES:
        return add_contents(tokenizer, take(input, 1));
    case IN_OPENING_TAG:
        return add_to_tag(tokenizer, input);
    default:
        return steps[tokenizer->state](tokenizer, input);
    }
}

static bool has_second_byte(unsigned dialect, uint8_t first)
{
    bool half_width_katakana = (dialect & SQL_SHIFT_JIS) && first >= 0xa1 && first <= 0xdf;
    return first >= 0x80 && !half_width_katakana;
}

static enum sql_token step_one_byte(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    struct bytes byte = {input->data, 1};
    bool is_second = tokenizer->second_byte_due;
    enum sql_token token =
        is_second ? step_second_byte(tokenizer, &byte) : steps[tokenizer->state](tokenizer, &byte);
    if (byte.size == 0) {
        tokenizer->second_byte_due = !is_second && has_second_byte(tokenizer->dialect, input->data[0]);
        take(input, 1);
    }
    return token;
}

void sql_tokenizer_begin(struct sql_tokenizer *tokenizer, unsigned dialect)
{
    memset(tokenizer, 0, offsetof(struct sql_tokenizer, tag));
    tokenizer->dialect = (uint8_t)dialect;
}

static enum sql_token next_plain_token(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    enum sql_token token = TOKEN_NONE;
    while (token == TOKEN_NONE && input->size > 0) {
        if (tokenizer->dialect & (SQL_SHIFT_JIS | SQL_DOUBLE_BYTE))
            token = step_one_byte(tokenizer, input);
        else if (tokenizer->state == BETWEEN_TOKENS) /* the usual case, spared an indirect call */
            token = step_between_tokens(tokenizer, input);
        else
            token = steps[tokenizer->state](tokenizer, input);
    }
    return token;
}

static void swap_texts(struct sql_tokenizer *tokenizer)
{
    struct sql_tokenizer before = *tokenizer;
    memcpy(tokenizer->text, before.aside, before.aside_size);
    memcpy(tokenizer->aside, before.text, before.text_size);
    tokenizer->text_size = before.aside_size;
    tokenizer->aside_size = before.text_size;
    tokenizer->text_is_cut = before.aside_is_cut;
    tokenizer->aside_is_cut = before.text_is_cut;
}

static enum sql_token end_unicode_name(struct sql_tokenizer *tokenizer, uint8_t escape,
                                       enum sql_token deferred)
{
    swap_texts(tokenizer);
    tokenizer->text_size = (uint8_t)sql_unescape_name(tokenizer->text, tokenizer->text_size, escape,
                                                      tokenizer->text_is_cut, tokenizer->dialect);
    tokenizer->unicode_step = NO_UNICODE_NAME;
    tokenizer->deferred = deferred;
    return TOKEN_QUOTED_NAME;
}

/* What a U&"name" means is known only from the tokens after it. No string can follow a name but UESCAPE's, or
 * the value of a type; and that is no code, so its parts are not needed. */
static enum sql_token follow_unicode_name(struct sql_tokenizer *tokenizer, enum sql_token token)
{
    struct bytes text = sql_token_text(tokenizer);
    bool is_uescape = token == TOKEN_WORD && bytes_equal(text, bytes_of_text("uescape"));
    if (token == TOKEN_STRING_PART)
        return TOKEN_NONE;
    if (tokenizer->unicode_step == IN_UNICODE_NAME) {
        swap_texts(tokenizer);
        tokenizer->unicode_step = AFTER_UNICODE_NAME;
    } else if (tokenizer->unicode_step == AFTER_UNICODE_NAME && is_uescape) {
        tokenizer->unicode_step = AFTER_UESCAPE;
    } else if (tokenizer->unicode_step == AFTER_UESCAPE && token == TOKEN_STRING && text.size > 0) {
        return end_unicode_name(tokenizer, text.data[0], TOKEN_NONE);
    } else {
        return end_unicode_name(tokenizer, '\\', token);
    }
    return TOKEN_NONE;
}

enum sql_token sql_next_token(struct sql_tokenizer *tokenizer, struct bytes *input)
{
    enum sql_token token = tokenizer->deferred;
    if (token != TOKEN_NONE) {
        swap_texts(tokenizer);
        tokenizer->deferred = TOKEN_NONE;
    }
    while (token == TOKEN_NONE && input->size > 0) {
        token = next_plain_token(tokenizer, input);
        if (tokenizer->unicode_step != NO_UNICODE_NAME && token != TOKEN_NONE)
            token = follow_unicode_name(tokenizer, token);
    }
    return token;
}
