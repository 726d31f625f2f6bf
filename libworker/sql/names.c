#include "sql/names.h"

enum {
    DROPPED = 0x40,    /* in place of a kind */
    FROM_STRING = 0x80 /* added to a kind */
};

static size_t entry_size(const uint8_t *entry)
{
    return strlen((const char *)entry) + 1;
}

static void append_terminated(struct buffer *names, uint8_t first, struct bytes text, bool folds_case)
{
    uint8_t *entry = buffer_reserve(names, text.size + 2);
    entry[0] = first;
    for (size_t index = 0; index < text.size; index++) {
        uint8_t byte = text.data[index] == 0 ? SQL_UNKNOWN_BYTE : text.data[index];
        entry[1 + index] = folds_case ? ascii_lower(byte) : byte;
    }
    entry[1 + text.size] = 0;
    buffer_commit(names, text.size + 2);
}

sql_name_place sql_names_add(struct buffer *names, struct sql_level *level, enum sql_name_kind kind,
                             struct bytes name)
{
    size_t offset = buffer_size(names);
    if (offset + name.size + 2 > SQL_NAMES_MAX_BYTES) {
        level->effects |= SQL_UNREADABLE;
        return 0;
    }
    uint8_t mark = level->language == LANGUAGE_FRAGMENT ? FROM_STRING : 0;
    append_terminated(names, kind | mark, name, kind <= SQL_NAME_RESET_LOCAL);
    return (sql_name_place)(offset + 1);
}

void sql_names_change(struct buffer *names, sql_name_place place, enum sql_name_kind kind)
{
    if (place == 0)
        return;
    uint8_t *entry = buffer_data(names) + place - 1;
    *entry = (*entry & FROM_STRING) | kind;
}

void sql_names_drop(struct buffer *names, sql_name_place place)
{
    if (place == 0)
        return;
    uint8_t *entry = buffer_data(names) + place - 1;
    *entry = DROPPED;
    if (place - 1 + entry_size(entry) == buffer_size(names))
        names->end -= (uint32_t)entry_size(entry);
}

sql_name_place sql_names_extend(struct buffer *names, sql_name_place place, struct bytes part)
{
    if (place == 0 || buffer_size(names) + part.size + 1 > SQL_NAMES_MAX_BYTES) {
        sql_names_drop(names, place);
        return 0;
    }
    names->end--;
    append_terminated(names, '.', part, true);
    return place;
}

void sql_names_settle(struct buffer *names, const struct sql_level *body)
{
    for (size_t offset = body->names_start; offset < buffer_size(names);) {
        uint8_t *entry = buffer_data(names) + offset;
        if (*entry & FROM_STRING)
            *entry = body->executes ? *entry - FROM_STRING : DROPPED;
        offset += entry_size(entry);
    }
}

void sql_names_finish(struct buffer *names)
{
    if (names->storage == NULL)
        return;
    uint8_t *list = buffer_data(names);
    size_t kept = 0;
    for (size_t offset = 0, size = 0; offset < buffer_size(names); offset += size) {
        size = entry_size(list + offset);
        if (list[offset] != DROPPED) {
            memmove(list + kept, list + offset, size);
            kept += size;
        }
    }
    names->end = names->start + (uint32_t)kept;
    if (kept == 0)
        buffer_release(names);
}

struct bytes sql_identifier(const struct sql_level *level)
{
    return sql_cut_name(sql_token_text(&level->tokenizer), level->tokenizer.dialect);
}
