#include "state/setting.h"

#include "base/memory.h"
#include "protocol/writer.h"

enum {
    IDENTIFIER_MAX = 63
};

const char *const PARSING_SETTINGS[] = {"array_nulls",
                                        "backslash_quote",
                                        "client_encoding",
                                        "datestyle",
                                        "intervalstyle",
                                        "lc_monetary",
                                        "standard_conforming_strings",
                                        "timezone",
                                        "timezone_abbreviations",
                                        "transform_null_equals",
                                        "xmloption",
                                        NULL};

int setting_name_order(const char *left, const char *right)
{
    while (*left != '\0' && ascii_lower((uint8_t)*left) == ascii_lower((uint8_t)*right)) {
        left++;
        right++;
    }
    return ascii_lower((uint8_t)*left) - ascii_lower((uint8_t)*right);
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names != NULL && setting_name_order(name, *names) != 0)
        names++;
    return *names != NULL;
}

bool setting_bears_on_parsing(const char *name)
{
    return is_among(name, PARSING_SETTINGS);
}

bool setting_is_fleeting(const char *name)
{
    static const char *const names[] = {"transaction_isolation", "transaction_read_only",
                                        "transaction_deferrable", "seed", NULL};
    return is_among(name, names);
}

bool setting_needs_login(const char *name)
{
    static const char *const names[] = {
        "session_preload_libraries", "local_preload_libraries", "log_connections",
        "log_disconnections",        "ignore_system_indexes",   "post_auth_delay",
        "jit_debugging_support",     "jit_profiling_support",   NULL};
    return is_among(name, names) || setting_is_fleeting(name);
}

bool setting_names_object(const char *name)
{
    static const char *const names[] = {"default_text_search_config", "default_tablespace",
                                        "temp_tablespaces", "default_table_access_method", NULL};
    return is_among(name, names) || setting_is_identity(name);
}

const char *setting_current_name(const char *name)
{
    if (strcmp(name, "sort_mem") == 0)
        return "work_mem";
    return strcmp(name, "vacuum_mem") == 0 ? "maintenance_work_mem" : name;
}

/* SET takes each element of these apart, and quotes it. */
static bool is_list_of_names(const char *name)
{
    static const char *const names[] = {"search_path", "temp_tablespaces", "session_preload_libraries",
                                        "local_preload_libraries", NULL};
    return is_among(name, names);
}

static void write_sql(struct buffer *out, const char *sql)
{
    write_bytes(out, bytes_of_text(sql));
}

/* In escapes, which no client encoding or quoting rule can misread. */
static void write_literal(struct buffer *out, struct bytes text)
{
    write_sql(out, "E'");
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        uint8_t escape[] = {'\\', (uint8_t)('0' + byte / 64), (uint8_t)('0' + byte / 8 % 8),
                            (uint8_t)('0' + byte % 8)};
        if (byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\')
            write_u8(out, byte);
        else
            buffer_append(out, escape, sizeof escape);
    }
    write_u8(out, '\'');
}

static void write_name(struct buffer *out, const char *name)
{
    write_u8(out, '"');
    for (; *name != '\0'; name++) {
        if (*name == '.' || *name == '"')
            write_sql(out, *name == '.' ? "\".\"" : "\"\"");
        else
            write_u8(out, (uint8_t)*name);
    }
    write_u8(out, '"');
}

/* Takes the next name off a list as the server splits it. Returns false if there is none. */
static bool next_element(const char **list, struct buffer *element)
{
    const char *next = *list + strspn(*list, " \t\n\r\f,");
    buffer_release(element);
    if (*next == '\0')
        return false;
    bool is_quoted = *next == '"';
    for (next += is_quoted; *next != '\0'; next++) {
        if (is_quoted ? *next == '"' && *++next != '"' : strchr(" \t\n\r\f,", *next) != NULL)
            break;
        write_u8(element, is_quoted ? (uint8_t)*next : ascii_lower((uint8_t)*next));
    }
    *list = next;
    return true;
}

static bool needs_quotes(struct bytes element)
{
    bool needs = element.size == 0 || (element.data[0] >= '0' && element.data[0] <= '9');
    for (size_t i = 0; i < element.size; i++)
        needs |= strchr("abcdefghijklmnopqrstuvwxyz_0123456789", element.data[i]) == NULL;
    return needs;
}

/* What the server makes of a list that is given to SET, keywords apart. Terminated. */
static struct buffer respell(const char *list)
{
    struct buffer spelling = {0};
    struct buffer element = {0};
    for (const char *comma = ""; next_element(&list, &element); comma = ", ") {
        struct bytes text = buffer_bytes(&element);
        const char *quote = needs_quotes(text) ? "\"" : "";
        write_sql(&spelling, comma);
        write_sql(&spelling, quote);
        for (size_t i = 0; i < text.size; i++)
            buffer_append(&spelling, (uint8_t[]){text.data[i], '"'}, text.data[i] == '"' ? 2 : 1);
        write_sql(&spelling, quote);
    }
    write_text(&spelling, buffer_size(&spelling) == 0 ? "\"\"" : "");
    return spelling;
}

bool setting_is_respelled(const char *name, const char *value, const char *shown)
{
    if (!is_list_of_names(name))
        return strcmp(value, shown) == 0;
    struct buffer spelling = respell(value);
    bool agrees = strcmp((const char *)buffer_data(&spelling), shown) == 0;
    buffer_release(&spelling);
    return agrees;
}

static void write_list(struct buffer *out, const char *list)
{
    struct buffer element = {0};
    const char *comma = "";
    for (; next_element(&list, &element); comma = ", ") {
        write_sql(out, comma);
        write_literal(out, buffer_bytes(&element));
    }
    write_sql(out, comma[0] == '\0' ? "''" : "");
}

static bool would_be_cut(const char *name)
{
    size_t run = 0;
    for (; *name != '\0' && run <= IDENTIFIER_MAX; name++)
        run = *name == '.' ? 0 : run + 1;
    return run > IDENTIFIER_MAX;
}

void setting_write_sql(struct buffer *out, const char *name, const char *value, unsigned manner)
{
    if (would_be_cut(name) ||
        ((manner & SET_EXACTLY) && value != NULL && !setting_is_respelled(name, value, value))) {
        write_sql(out, "SELECT pg_catalog.set_config(");
        write_literal(out, bytes_of_text(name));
        write_sql(out, ", ");
        if (value != NULL)
            write_literal(out, bytes_of_text(value));
        write_sql(out, value != NULL ? "" : "NULL");
        write_sql(out, manner & SET_LOCALLY ? ", true)" : ", false)");
        return;
    }
    write_sql(out, manner & SET_LOCALLY ? "SET LOCAL " : "SET ");
    write_name(out, name);
    write_sql(out, " TO ");
    if (value == NULL)
        write_sql(out, "DEFAULT");
    else if (is_list_of_names(name))
        write_list(out, value);
    else
        write_literal(out, bytes_of_text(value));
}

void setting_write_rights_test(struct buffer *out, const char *name)
{
    write_sql(out, "SET LOCAL ");
    write_name(out, name);
    write_sql(out, " FROM CURRENT");
}
