#include "state/names.h"

#include "protocol/writer.h"

bool names_include(const struct buffer *list, const char *name)
{
    NAMES_EACH (each, list) {
        if (strcmp(each.name, name) == 0)
            return true;
    }
    return false;
}

void names_add(struct buffer *list, const char *name)
{
    if (!names_include(list, name))
        write_text(list, name);
}

void names_add_within(struct buffer *list, const char *name, size_t limit)
{
    names_add(list, name);
    while (buffer_size(list) > limit)
        buffer_consume(list, strlen((const char *)buffer_data(list)) + 1);
}

void names_remove(struct buffer *list, const char *name)
{
    if (!names_include(list, name))
        return;
    struct buffer rest = {0};
    NAMES_EACH (each, list) {
        if (strcmp(each.name, name) != 0)
            write_text(&rest, each.name);
    }
    buffer_release(list);
    *list = rest;
}
