#include "sql/literals.h"

#include <stdlib.h>

enum {
    SHOWN_DIGITS = 6
};

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_part(struct bytes text, size_t at)
{
    uint8_t byte = ascii_lower(text.data[at]);
    bool signs_exponent = (byte == '-' || byte == '+') && at >= 2 && ascii_lower(text.data[at - 1]) == 'e' &&
                          is_digit(text.data[at - 2]);
    return (byte >= 'a' && byte <= 'z') || is_digit(byte) || byte == '_' || byte == '.' || signs_exponent;
}

static enum sql_literal kind_of(const char *word, size_t size)
{
    if (!is_digit((uint8_t)word[0]) && word[0] != '.')
        return strchr(word, '.') != NULL && strstr(word, "..") == NULL && word[size - 1] != '.'
                   ? LITERAL_DOTTED_NAME
                   : LITERAL_NONE;
    char *end = NULL;
    (void)strtod(word, &end);
    return *end == '\0' && size > SHOWN_DIGITS ? LITERAL_LONG_NUMBER : LITERAL_NONE;
}

enum sql_literal sql_next_literal(struct bytes *text, char found[SQL_LITERAL_MAX])
{
    enum sql_literal kind = LITERAL_NONE;
    while (kind == LITERAL_NONE && text->size > 0) {
        size_t size = 0;
        for (; size < text->size && is_part(*text, size); size++) {
            if (size < SQL_LITERAL_MAX)
                found[size] = (char)ascii_lower(text->data[size]);
        }
        if (size > 0 && size < SQL_LITERAL_MAX) {
            found[size] = '\0';
            kind = kind_of(found, size);
        }
        size += size < text->size;
        *text = (struct bytes){text->data + size, text->size - size};
    }
    return kind;
}
