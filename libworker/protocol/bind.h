/* The values in a Bind, given from its parameter formats on. */
#pragma once
#include "protocol/reader.h"

struct bind_cursor {
    struct bytes value; /* without data for NULL */
    bool is_binary;
    unsigned number; /* from 1 */
    unsigned count;
    struct bytes formats;
    struct reader rest;
};

static inline struct bind_cursor bind_cursor_of(struct bytes bind_rest)
{
    struct bind_cursor cursor = {.rest = reader_of(bind_rest)};
    cursor.formats = read_bytes(&cursor.rest, 2 * (size_t)read_u16(&cursor.rest));
    cursor.count = read_u16(&cursor.rest);
    return cursor;
}

static inline bool bind_next(struct bind_cursor *cursor)
{
    if (cursor->number == cursor->count)
        return false;
    struct reader format = reader_of(cursor->formats);
    read_bytes(&format, cursor->formats.size > 2 ? 2 * (size_t)cursor->number : 0);
    cursor->is_binary = read_u16(&format) != 0;
    cursor->number++;
    cursor->value = read_value(&cursor->rest);
    return !cursor->rest.failed;
}

#define BIND_VALUES_EACH(cursor, bind_rest)                                                                  \
    for (struct bind_cursor cursor = bind_cursor_of(bind_rest); bind_next(&(cursor));)

/* Without data if it is NULL, or is not there. */
static inline struct bytes bind_value(struct bytes bind_rest, unsigned long number)
{
    BIND_VALUES_EACH (each, bind_rest) {
        if (each.number == number)
            return each.value;
    }
    return (struct bytes){0};
}
