/* The escapes of a U&"name". */
#pragma once
#include "sql/dialect.h"

enum {
    SQL_UNKNOWN_BYTE = 0xff /* stands for a character whose bytes depend on an encoding that is not known */
};

/* Undoes them in place, and returns the new size. `is_cut` says that the name went on. */
size_t sql_unescape_name(uint8_t *name, size_t size, uint8_t escape, bool is_cut, unsigned dialect);

/* UINT8_MAX for what is no digit. */
static inline unsigned sql_hex_value(uint8_t byte)
{
    uint8_t lower = ascii_lower(byte);
    if (byte >= '0' && byte <= '9')
        return byte - (unsigned)'0';
    return lower >= 'a' && lower <= 'f' ? lower - (unsigned)'a' + 10 : UINT8_MAX;
}
