#include "protocol/encoding.h"

#include <iconv.h>
#include <stdio.h>
#include <string.h>

enum {
    NAME_SIZE = 24,
    GROWTH_MAX = 4
};

bool encodings_agree(const char *one, const char *other)
{
    return one == NULL || other == NULL || strcmp(one, other) == 0 || strcmp(one, "SQL_ASCII") == 0 ||
           strcmp(other, "SQL_ASCII") == 0;
}

/* iconv knows the rest by PostgreSQL's names, or not at all. */
static void name_for_iconv(const char *name, char result[NAME_SIZE])
{
    static const char *const others[][2] = {{"SJIS", "CP932"}, {"EUC_JP", "EUC-JP-MS"}};
    if (strncmp(name, "WIN", 3) == 0)
        (void)snprintf(result, NAME_SIZE, "CP%s", name + 3);
    else
        (void)snprintf(result, NAME_SIZE, "%s", name);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (strcmp(name, others[i][0]) == 0)
            (void)snprintf(result, NAME_SIZE, "%s", others[i][1]);
    }
    for (char *letter = result; (letter = strchr(letter, '_')) != NULL;)
        *letter = '-';
}

static bool convert(const char *from, const char *to, struct bytes text, struct buffer *out)
{
    char source[NAME_SIZE];
    char target[NAME_SIZE];
    name_for_iconv(from, source);
    name_for_iconv(to, target);
    iconv_t conversion = iconv_open(target, source);
    if ((intptr_t)conversion == -1)
        return false;
    char *input = (char *)text.data;
    size_t room = GROWTH_MAX * text.size + 1;
    size_t left = room;
    char *output = (char *)buffer_reserve(out, room);
    bool is_whole = iconv(conversion, &input, &text.size, &output, &left) != (size_t)-1;
    iconv_close(conversion);
    buffer_commit(out, room - left);
    return is_whole;
}

bool encoding_is_convertible(const char *from, const char *to)
{
    struct buffer unused = {0};
    bool converts = encodings_agree(from, to) || convert(from, to, bytes_of_text(" "), &unused);
    buffer_release(&unused);
    return converts;
}

/* It is the same in all of PostgreSQL's encodings. */
static bool is_ascii(struct bytes text)
{
    uint8_t bits = 0;
    for (size_t i = 0; i < text.size; i++)
        bits |= text.data[i];
    return bits < 0x80;
}

bool encoding_convert(const char *from, const char *to, struct bytes text, struct buffer *out)
{
    if (!encodings_agree(from, to) && !is_ascii(text))
        return convert(from, to, text, out);
    buffer_append(out, text.data, text.size);
    return true;
}
