#include "pool/parameters.h"

#include <stdlib.h>

#include "base/memory.h"
#include "wire/sql_scan.h"
#include "wire/writer.h"

static struct table interned;

int parameter_name_order(const char *left, const char *right)
{
    while (*left != '\0' && ascii_lower((uint8_t)*left) == ascii_lower((uint8_t)*right)) {
        left++;
        right++;
    }
    return ascii_lower((uint8_t)*left) - ascii_lower((uint8_t)*right);
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (parameter_name_order(name, names[i]) == 0)
            return true;
    }
    return false;
}

bool parameter_bears_on_parsing(const char *name)
{
    static const char *const names[] = {"array_nulls",
                                        "backslash_quote",
                                        "client_encoding",
                                        "datestyle",
                                        "intervalstyle",
                                        "lc_monetary",
                                        "standard_conforming_strings",
                                        "timezone",
                                        "timezone_abbreviations",
                                        "transform_null_equals",
                                        "xmloption"};
    return is_among(name, names, COUNT_OF(names));
}

static unsigned dialect_of(const struct parameters *set, const char *encoding)
{
    static const char *const shift_jis[] = {"SJIS", "SHIFT_JIS_2004"};
    static const char *const double_byte[] = {"BIG5", "GBK", "UHC", "GB18030", "JOHAB"};
    unsigned dialect =
        parameters_agree(set, "standard_conforming_strings", "off") ? SQL_BACKSLASH_ESCAPES : 0;
    if (is_among(encoding, shift_jis, COUNT_OF(shift_jis)))
        dialect |= SQL_SHIFT_JIS;
    if (is_among(encoding, double_byte, COUNT_OF(double_byte)))
        dialect |= SQL_DOUBLE_BYTE;
    return dialect;
}

static void derive_facts(struct parameters *set)
{
    const char *encoding = "";
    PARAMETERS_EACH (each, set) {
        /* PostgreSQL parses again when search_path changes, but tenants would then take turns at paying for
         * it. */
        if (parameter_bears_on_parsing(each.name) || parameter_name_order(each.name, "search_path") == 0) {
            size_t pair_size = (size_t)(each.value - each.name) + strlen(each.value);
            set->meaning = hash_bytes(each.name, pair_size, set->meaning);
        }
        if (parameter_name_order(each.name, "client_encoding") == 0)
            encoding = each.value;
    }
    set->encoding = hash_bytes(encoding, strlen(encoding), 0);
    set->dialect = dialect_of(set, encoding);
}

static struct parameters *intern(struct bytes sorted)
{
    if (sorted.size == 0)
        return NULL;
    uint64_t hash = hash_bytes(sorted.data, sorted.size, 0);
    TABLE_EACH_MATCH (node, &interned, hash) {
        struct parameters *known = CONTAINER_OF(node, struct parameters, node);
        if (bytes_equal(parameters_bytes(known), sorted))
            return parameters_hold(known);
    }
    struct parameters *set = memory_zeroed(sizeof *set + sorted.size);
    set->references = 1;
    set->size = (uint32_t)sorted.size;
    memcpy(set->text, sorted.data, sorted.size);
    derive_facts(set);
    table_insert(&interned, &set->node, hash);
    return set;
}

struct parameters *parameters_hold(struct parameters *set)
{
    if (set != NULL)
        set->references++;
    return set;
}

void parameters_drop(struct parameters *set)
{
    if (set == NULL || --set->references > 0)
        return;
    table_remove(&interned, &set->node);
    free(set);
}

void parameters_assign(struct parameters **place, struct parameters *set)
{
    struct parameters *old = *place;
    *place = parameters_hold(set);
    parameters_drop(old);
}

static void replace_with_text(struct parameters **place, struct bytes sorted)
{
    struct parameters *set = intern(sorted);
    parameters_drop(*place);
    *place = set;
}

void parameters_read(struct parameters **place, struct reader *reader)
{
    replace_with_text(place, read_value(reader));
}

void parameters_write(const struct parameters *set, struct buffer *out)
{
    write_value(out, parameters_bytes(set));
}

void parameters_put(struct parameters **place, const char *name, const char *value)
{
    struct bytes old = parameters_bytes(*place);
    size_t head_size = 0;
    size_t tail_size = old.size;
    PAIRS_EACH (each, old) {
        int order = parameter_name_order(each.name, name);
        if (order > 0)
            break;
        tail_size = each.rest.left;
        if (order < 0)
            head_size = old.size - tail_size;
    }

    struct buffer text = {0};
    buffer_append(&text, old.data, head_size);
    if (value != NULL) {
        write_text(&text, name);
        write_text(&text, value);
    }
    buffer_append(&text, old.data + old.size - tail_size, tail_size);
    replace_with_text(place, buffer_bytes(&text));
    buffer_release(&text);
}

struct parameters *parameters_from(struct bytes pairs)
{
    struct parameters *set = NULL;
    PAIRS_EACH (each, pairs)
        parameters_put(&set, each.name, each.value);
    return set;
}

const char *parameters_get(const struct parameters *set, const char *name)
{
    PARAMETERS_EACH (each, set) {
        if (parameter_name_order(each.name, name) == 0)
            return each.value;
    }
    return NULL;
}

bool parameters_agree(const struct parameters *set, const char *name, const char *value)
{
    const char *found = parameters_get(set, name);
    return found == NULL || value == NULL ? found == value : strcmp(found, value) == 0;
}
