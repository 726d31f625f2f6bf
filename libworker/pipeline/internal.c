#include "pipeline/internal.h"

#include "protocol/writer.h"

enum {
    TEXT_OID = 25,
    ARRAY_COUNT_OFFSET = 12
};

struct query_name {
    char text[sizeof INTERNAL_PREFIX "_00"];
};

static struct query_name name_of(unsigned number)
{
    struct query_name name = {INTERNAL_PREFIX "_"};
    name.text[sizeof name.text - 3] = (char)('0' + number / 10);
    name.text[sizeof name.text - 2] = (char)('0' + number % 10);
    return name;
}

static size_t begin(struct pipeline *pipeline, char type, struct entry entry)
{
    entry.request = type;
    pipeline_expect(pipeline, entry);
    return message_begin(pipeline->out, type);
}

void internal_parse(struct pipeline *pipeline, const char *name, struct bytes sql, struct bytes types,
                    struct entry entry)
{
    size_t mark = begin(pipeline, 'P', entry);
    write_text(pipeline->out, name);
    write_bytes(pipeline->out, sql);
    write_u8(pipeline->out, 0);
    write_bytes(pipeline->out, types);
    message_end(pipeline->out, mark);
}

static void write_about(struct pipeline *pipeline, char type, char kind, const char *name, struct entry entry)
{
    size_t mark = begin(pipeline, type, entry);
    write_u8(pipeline->out, (uint8_t)kind);
    write_text(pipeline->out, name);
    message_end(pipeline->out, mark);
}

void internal_describe(struct pipeline *pipeline, const char *name, struct entry entry)
{
    write_about(pipeline, 'D', 'S', name, entry);
}

void internal_close(struct pipeline *pipeline, const char *name, struct entry entry)
{
    write_about(pipeline, 'C', 'S', name, entry);
}

void internal_simple_query(struct pipeline *pipeline, struct bytes sql, struct entry entry)
{
    size_t mark = begin(pipeline, 'Q', entry);
    write_bytes(pipeline->out, sql);
    write_u8(pipeline->out, 0);
    message_end(pipeline->out, mark);
}

static struct entry unhandled(struct entry entry)
{
    return (struct entry){.audience = entry.audience, .tag = entry.tag};
}

static void write_all_binary(struct buffer *out)
{
    write_u16(out, 1);
    write_u16(out, 1);
}

static void execute(struct pipeline *pipeline, const char *name, struct bytes argument, struct entry entry)
{
    struct buffer *out = pipeline->out;
    bool may_have_portals = entry.audience != INTERNAL || pipeline->status != 'I';
    const char *portal = may_have_portals ? INTERNAL_PREFIX : "";
    size_t mark = begin(pipeline, 'B', unhandled(entry));
    write_text(out, portal);
    write_text(out, name);
    write_all_binary(out);
    write_u16(out, argument.data != NULL);
    if (argument.data != NULL)
        write_value(out, argument);
    write_all_binary(out);
    message_end(out, mark);

    mark = begin(pipeline, 'E', entry);
    write_text(out, portal);
    write_u32(out, 0);
    message_end(out, mark);
    if (may_have_portals)
        write_about(pipeline, 'C', 'P', portal, unhandled(entry));
}

static void on_parsed(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    if (outcome != SUCCEEDED)
        *pipeline->prepared &= ~entry->key[0];
}

void internal_run(struct pipeline *pipeline, const struct internal_query *query, struct bytes argument,
                  struct entry entry)
{
    static const struct reply_handler PARSING = {.end = on_parsed};
    struct query_name name = name_of(query->number);
    uint64_t bit = UINT64_C(1) << query->number;
    if (!(*pipeline->prepared & bit)) {
        *pipeline->prepared |= bit;
        struct entry parsing = unhandled(entry);
        internal_close(pipeline, name.text, parsing); /* it may be there, and have been forgotten */
        parsing.handler = &PARSING;
        parsing.key[0] = bit;
        internal_parse(pipeline, name.text, bytes_of_text(query->sql), no_types(), parsing);
    }
    execute(pipeline, name.text, argument, entry);
}

void internal_run_once(struct pipeline *pipeline, struct bytes sql, struct entry entry)
{
    /* An error may have made the server skip the last Close. */
    internal_close(pipeline, INTERNAL_PREFIX, unhandled(entry));
    internal_parse(pipeline, INTERNAL_PREFIX, sql, no_types(), unhandled(entry));
    execute(pipeline, INTERNAL_PREFIX, (struct bytes){0}, entry);
    internal_close(pipeline, INTERNAL_PREFIX, unhandled(entry));
}

void internal_close_all(struct pipeline *pipeline, enum audience audience)
{
    struct entry entry = {.audience = (uint8_t)audience};
    internal_close(pipeline, INTERNAL_PREFIX, entry);
    for (unsigned number = 0; number < 64; number++)
        internal_close(pipeline, name_of(number).text, entry);
    *pipeline->prepared = 0;
}

void internal_array_add(struct buffer *array, const char *name)
{
    if (buffer_size(array) == 0) {
        const uint32_t header[] = {1, 0, TEXT_OID, 0, 1}; /* dimensions, flags, type, count, lower bound */
        for (size_t i = 0; i < COUNT_OF(header); i++)
            write_u32(array, header[i]);
    }
    write_value(array, bytes_of_text(name));
    uint8_t *count = buffer_data(array) + ARRAY_COUNT_OFFSET;
    for (int i = 3; i >= 0 && ++count[i] == 0; i--)
        continue;
}
