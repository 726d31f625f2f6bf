/* Cuts SQL into tokens by PostgreSQL's lexical rules. The text may arrive in pieces of any size. */
#pragma once
#include "sql/unicode.h"

enum sql_token {
    TOKEN_NONE,        /* the input is used up */
    TOKEN_WORD,        /* in `text`, in lower case */
    TOKEN_QUOTED_NAME, /* in `text` */
    TOKEN_STRING_PART, /* `part` is the next of a string's contents, with escapes undone */
    TOKEN_STRING,      /* the string has ended; `text` is how it began */
    TOKEN_PARAMETER,   /* its digits are in `text` */
    TOKEN_OPEN,        /* a parenthesis or a bracket */
    TOKEN_CLOSE,
    TOKEN_COMMA,
    TOKEN_DOT,
    TOKEN_SEMICOLON,
    TOKEN_EQUALS,
    TOKEN_CAST,  /* :: */
    TOKEN_ARROW, /* => or := */
    TOKEN_OTHER, /* digits, or one character of an operator */
    TOKEN_LOST   /* a dollar quote's tag is too long to follow, so nothing more can be read */
};

enum {
    SQL_TOKEN_TEXT_MAX = 200,
    SQL_DOLLAR_TAG_MAX = 80
};

struct sql_tokenizer {
    struct bytes part;
    uint8_t text_size;
    bool text_is_cut;

    uint8_t dialect;
    uint8_t state;
    uint8_t quote;   /* the character that ends the present string or name */
    uint8_t escapes; /* what a backslash means in it */
    bool gap_has_newline;
    bool second_byte_due;
    uint8_t escape_base;
    uint8_t escape_digits;
    uint8_t escape_digits_max;
    uint8_t unescaped[2];
    uint8_t tag_size;
    uint8_t tag_matched;
    uint32_t escape_value;
    uint32_t comment_depth;
    uint8_t unicode_step; /* after a U&"name", which a UESCAPE may follow */
    uint8_t deferred;     /* the token that showed that none does */
    uint8_t aside_size;
    bool aside_is_cut;
    uint8_t tag[SQL_DOLLAR_TAG_MAX]; /* with both its dollar signs */
    uint8_t text[SQL_TOKEN_TEXT_MAX];
    uint8_t aside[SQL_TOKEN_TEXT_MAX]; /* the text of that name, and then of that token */
};

void sql_tokenizer_begin(struct sql_tokenizer *tokenizer, unsigned dialect);

/* Take bytes from the front of `input` until a token is complete. A token that touches the end of the input
 * waits for the next byte. Call it until it gives TOKEN_NONE. */
enum sql_token sql_next_token(struct sql_tokenizer *tokenizer, struct bytes *input);

static inline struct bytes sql_token_text(const struct sql_tokenizer *tokenizer)
{
    return (struct bytes){tokenizer->text, tokenizer->text_size};
}
