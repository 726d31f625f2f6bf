/* Lists of terminated names in a buffer. */
#pragma once
#include "protocol/reader.h"

struct name_cursor {
    const char *name;
    struct reader rest;
};

static inline bool name_next(struct name_cursor *cursor)
{
    if (cursor->rest.left == 0)
        return false;
    cursor->name = read_text(&cursor->rest);
    return !cursor->rest.failed;
}

#define NAMES_EACH(cursor, list)                                                                             \
    for (struct name_cursor cursor = {.rest = reader_of(buffer_bytes(list))}; name_next(&(cursor));)

bool names_include(const struct buffer *list, const char *name);

/* Adds nothing that is there already. */
void names_add(struct buffer *list, const char *name);

/* Likewise, and forgets the oldest to stay within `limit` bytes. */
void names_add_within(struct buffer *list, const char *name, size_t limit);

void names_remove(struct buffer *list, const char *name);
