#include "sql/tree.h"

#include "protocol/writer.h"
#include "sql/builtin.h"
#include "sql/dialect.h"

enum {
    LENGTH_WORD = 4 /* ahead of a text's bytes */
};

/* Moves `text` past the next `mark`. */
static bool skip_past(struct bytes *text, const char *mark)
{
    const uint8_t *found = text->size > 0 ? memmem(text->data, text->size, mark, strlen(mark)) : NULL;
    if (found == NULL)
        return false;
    found += strlen(mark);
    *text = (struct bytes){found, text->size - (size_t)(found - text->data)};
    return true;
}

static bool starts_with(struct bytes text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* Takes the space after it too. A byte of a constant may be printed with a sign. */
static uint32_t take_number(struct bytes *text)
{
    bool is_negative = starts_with(*text, "-");
    uint32_t number = 0;
    size_t at = is_negative;
    for (; at < text->size && text->data[at] >= '0' && text->data[at] <= '9'; at++)
        number = number * 10 + (text->data[at] - (uint32_t)'0');
    at += at < text->size;
    *text = (struct bytes){text->data + at, text->size - at};
    return is_negative ? 0 - number : number;
}

/* From just after ":constvalue ", which is followed by "<>" or by "LENGTH [ BYTE BYTE ... ]". */
static void write_constant(struct bytes text, struct buffer *out)
{
    take_number(&text);
    if (!starts_with(text, "[ ") || !skip_past(&text, "[ "))
        return;
    while (text.size > 0 && text.data[0] != ']')
        write_u8(out, (uint8_t)take_number(&text));
}

/* Takes one node, in its braces, off the front. */
static struct bytes take_node(struct bytes *text)
{
    size_t size = 0;
    for (int depth = 0; size < text->size && (size == 0 || depth > 0); size++) {
        depth += (text->data[size] == '{') - (text->data[size] == '}');
        size += text->data[size] == '\\' && size + 1 < text->size;
    }
    struct bytes node = {text->data, size};
    size += size < text->size;
    *text = (struct bytes){text->data + size, text->size - size};
    return node;
}

static struct buffer constant_of(struct bytes node)
{
    struct buffer value = {0};
    if (starts_with(node, "{CONST ") && skip_past(&node, ":constvalue "))
        write_constant(node, &value);
    return value;
}

static bool is_true(struct bytes node)
{
    struct buffer value = constant_of(node);
    bool found = false;
    for (size_t i = 0; i < buffer_size(&value); i++)
        found |= buffer_data(&value)[i] != 0;
    buffer_release(&value);
    return found;
}

static void take_set_config(struct bytes call, unsigned dialect, struct sql_findings *findings)
{
    skip_past(&call, ":args (");
    struct buffer name = constant_of(take_node(&call));
    struct bytes value = take_node(&call);
    if (starts_with(value, "{CONST ") && skip_past(&value, ":constisnull true"))
        findings->effects |= SQL_HIDDEN_RESET;
    bool is_local = is_true(take_node(&call));
    if (buffer_size(&name) > LENGTH_WORD)
        buffer_consume(&name, LENGTH_WORD);
    struct bytes text = buffer_bytes(&name);
    if (text.size == 0 || memchr(text.data, 0, text.size) != NULL || !sql_name_is_portable(text, dialect) ||
        buffer_size(&findings->names) + text.size > SQL_NAMES_MAX_BYTES) {
        findings->effects |= is_local ? SQL_UNREADABLE_LOCAL : SQL_UNREADABLE;
    } else {
        write_u8(&findings->names, is_local ? SQL_NAME_SET_LOCAL : SQL_NAME_SET);
        for (size_t i = 0; i < text.size; i++)
            write_u8(&findings->names, ascii_lower(text.data[i]));
        write_u8(&findings->names, 0);
    }
    buffer_release(&name);
}

static bool names_custom_setting(struct bytes call)
{
    struct buffer name = constant_of(skip_past(&call, ":args (") ? take_node(&call) : call);
    struct bytes value = buffer_bytes(&name);
    bool is_custom =
        value.size > LENGTH_WORD && memchr(value.data + LENGTH_WORD, '.', value.size - LENGTH_WORD) != NULL;
    buffer_release(&name);
    return is_custom;
}

void sql_scan_tree(struct bytes tree, unsigned dialect, struct sql_findings *findings,
                   struct buffer *constants)
{
    bool bears_on_settings = false;
    for (struct bytes rest = tree; skip_past(&rest, ":funcid ");) {
        uint32_t function = take_number(&rest);
        if (function == SQL_SET_CONFIG_OID)
            take_set_config(rest, dialect, findings);
        else
            findings->effects |= sql_builtin_effects(function);
        if (sql_builtin_effects(function) == SQL_READS_CUSTOM && !names_custom_setting(rest))
            findings->effects |= SQL_SERVER_SPECIFIC;
        struct bytes call = rest;
        if ((sql_builtin_effects(function) & SQL_ADVANCES_SEQUENCE) &&
            !(skip_past(&call, ":args (") && starts_with(call, "{CONST :consttype 2205 ")))
            findings->effects |= SQL_UNNAMED_SEQUENCE;
        bears_on_settings |=
            function == SQL_SET_CONFIG_OID || (sql_builtin_effects(function) & SQL_READS_CUSTOM);
    }
    for (struct bytes rest = tree; bears_on_settings && skip_past(&rest, ":constvalue ");) {
        write_constant(rest, constants);
        write_u8(constants, ' ');
    }
}
