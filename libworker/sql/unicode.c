#include "sql/unicode.h"

/* A whole escape takes at least five bytes, so there is room. */
static size_t put_character(uint8_t *place, uint32_t code, unsigned dialect)
{
    if (code == 0 || code > 0x10ffff || (code >= 0x80 && (dialect & SQL_NOT_UTF8))) {
        place[0] = SQL_UNKNOWN_BYTE;
        return 1;
    }
    size_t size = 1 + (size_t)(code >= 0x80) + (size_t)(code >= 0x800) + (size_t)(code >= 0x10000);
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        place[i] = (uint8_t)(0x80 | (code & 0x3f));
    place[0] = (uint8_t)(size == 1 ? code : 0xff00U >> size | code);
    return size;
}

size_t sql_unescape_name(uint8_t *name, size_t size, uint8_t escape, bool is_cut, unsigned dialect)
{
    size_t kept = 0;
    uint32_t high_surrogate = 0;
    for (size_t at = 0; at < size;) {
        bool is_doubled = name[at] == escape && at + 1 < size && name[at + 1] == escape;
        if (name[at] != escape || is_doubled) {
            name[kept++] = name[at];
            at += 1 + (size_t)is_doubled;
            continue;
        }
        bool is_long = ++at < size && name[at] == '+';
        size_t end = at + (is_long ? 7 : 4);
        uint32_t code = 0;
        for (at += is_long; at < end && at < size && sql_hex_value(name[at]) < 16; at++)
            code = code * 16 + sql_hex_value(name[at]);
        if (code >= 0xdc00 && code <= 0xdfff)
            code = 0x10000 + ((high_surrogate & 0x3ff) << 10) + (code & 0x3ff);
        if (code >= 0xd800 && code <= 0xdbff)
            high_surrogate = code;
        else
            kept += put_character(name + kept, at == end ? code : 0, dialect);
    }
    if (is_cut && kept > 0)
        name[kept - 1] = SQL_UNKNOWN_BYTE; /* unless the server cuts it before this, it cannot be known */
    return kept;
}
