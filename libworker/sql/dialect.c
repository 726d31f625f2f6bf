#include "sql/dialect.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    NAME_MAX_BYTES = 63,
    FIRST_WITH_VERTICAL_TAB = 17
};

static unsigned family_of(const char *encoding)
{
    static const struct {
        const char *prefix;
        unsigned family;
    } families[] = {{"UTF8", 0},
                    {"SJIS", SQL_SHIFT_JIS},
                    {"SHIFT_JIS", SQL_SHIFT_JIS},
                    {"BIG5", SQL_DOUBLE_BYTE},
                    {"GB", SQL_DOUBLE_BYTE},
                    {"UHC", SQL_DOUBLE_BYTE},
                    {"JOHAB", SQL_DOUBLE_BYTE},
                    {"EUC", SQL_CLIENT_EUC},
                    {"MULE", SQL_CLIENT_EUC}};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strncmp(encoding, families[i].prefix, strlen(families[i].prefix)) == 0)
            return families[i].family;
    }
    return SQL_CLIENT_SINGLE_BYTE;
}

unsigned sql_dialect_of(const char *client_encoding, const char *server_encoding,
                        const char *standard_conforming_strings, const char *server_version)
{
    const char *server = server_encoding != NULL ? server_encoding : "UTF8";
    bool converts = client_encoding != NULL && strcmp(client_encoding, "SQL_ASCII") != 0 &&
                    strcmp(server, "SQL_ASCII") != 0;
    unsigned dialect = family_of(converts ? client_encoding : server);
    if (family_of(server) != 0)
        dialect |= family_of(server) == SQL_CLIENT_EUC ? SQL_SERVER_EUC : SQL_SERVER_SINGLE_BYTE;
    if (standard_conforming_strings != NULL && strcmp(standard_conforming_strings, "off") == 0)
        dialect |= SQL_BACKSLASH_ESCAPES;
    if (server_version != NULL && strtol(server_version, NULL, 10) >= FIRST_WITH_VERTICAL_TAB)
        dialect |= SQL_ESCAPES_VERTICAL_TAB;
    return dialect;
}

static size_t client_width(uint8_t first, unsigned dialect)
{
    bool half_width_katakana = (dialect & SQL_SHIFT_JIS) && first >= 0xa1 && first <= 0xdf;
    if (first < 0x80 || (dialect & SQL_CLIENT_SINGLE_BYTE) || half_width_katakana)
        return 1;
    if (dialect & SQL_CLIENT_EUC)
        return first == 0x8f ? 3 : 2;
    if (dialect & (SQL_SHIFT_JIS | SQL_DOUBLE_BYTE))
        return 2;
    return 2 + (size_t)(first >= 0xe0) + (size_t)(first >= 0xf0);
}

/* Between two encodings, this is the width of the letters that names are made of. */
static size_t server_width(uint8_t first, unsigned dialect)
{
    if (first < 0x80 || (dialect & SQL_SERVER_SINGLE_BYTE))
        return 1;
    if (dialect & SQL_SERVER_EUC)
        return dialect & SQL_CLIENT_EUC ? client_width(first, dialect) : 2;
    if (dialect & SQL_NOT_UTF8)
        return dialect & SQL_CLIENT_SINGLE_BYTE ? 2 : 3;
    return client_width(first, dialect);
}

struct bytes sql_cut_name(struct bytes name, unsigned dialect)
{
    if (name.size <= NAME_MAX_BYTES / 3)
        return name;
    size_t kept = 0;
    for (size_t taken = 0; kept < name.size; kept += client_width(name.data[kept], dialect)) {
        taken += server_width(name.data[kept], dialect);
        if (taken > NAME_MAX_BYTES)
            break;
    }
    return (struct bytes){name.data, size_min(kept, name.size)};
}

size_t sql_count_characters(struct bytes text, unsigned dialect)
{
    size_t count = 0;
    for (size_t at = 0; at < text.size; at += client_width(text.data[at], dialect))
        count++;
    return count;
}

/* The size of a well-formed character of UTF-8 beyond ASCII, or 0. */
static size_t utf8_size(const uint8_t *character, size_t left)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t size = client_width(character[0], 0);
    if (character[0] < 0xc0 || character[0] > 0xf4 || size > left)
        return 0;
    uint32_t code = character[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((character[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (character[i] & 0x3fU);
    }
    return code >= least[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

bool sql_name_is_portable(struct bytes name, unsigned dialect)
{
    for (size_t at = 0, size = 0; at < name.size; at += size) {
        size = name.data[at] < 0x80     ? 1
               : dialect & SQL_NOT_UTF8 ? 0
                                        : utf8_size(name.data + at, name.size - at);
        if (size == 0)
            return false;
    }
    return true;
}
