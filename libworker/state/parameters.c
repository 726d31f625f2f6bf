#include "state/parameters.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "protocol/writer.h"
#include "sql/dialect.h"
#include "state/setting.h"

static struct table interned;

/* As the server shows one. */
static int64_t duration_of(const char *text)
{
    static const struct {
        const char *name;
        int64_t milliseconds;
    } units[] = {{"ms", 1}, {"s", 1000}, {"min", 60000}, {"h", 3600000}, {"d", 86400000}};
    char *unit = NULL;
    int64_t count = strtol(text, &unit, 10);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(unit, units[i].name) == 0 && count > 0 && count <= INT32_MAX / units[i].milliseconds)
            return count * units[i].milliseconds * (int64_t)MILLISECOND;
    }
    return 0;
}

static void derive_facts(struct parameters *set)
{
    set->idle_session_timeout_ns = -1;
    PARAMETERS_EACH (each, set) {
        size_t pair_size = (size_t)(each.value - each.name) + strlen(each.value);
        if (!setting_is_custom(each.name) && strcmp(each.name, "application_name") != 0)
            set->planning = hash_bytes(each.name, pair_size, set->planning);
        if (setting_bears_on_parsing(each.name))
            set->parse_context = hash_bytes(each.name, pair_size, set->parse_context);
        else if (strcmp(each.name, "search_path") == 0)
            set->search_path = hash_bytes(each.name, pair_size, 0);
        else if (strcmp(each.name, "idle_session_timeout") == 0)
            set->idle_session_timeout_ns = duration_of(each.value);
    }
    set->dialect = sql_dialect_of(
        parameters_get(set, "client_encoding"), parameters_get(set, "server_encoding"),
        parameters_get(set, "standard_conforming_strings"), parameters_get(set, "server_version"));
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
        int order = setting_name_order(each.name, name);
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
        if (setting_name_order(each.name, name) == 0)
            return each.value;
    }
    return NULL;
}

bool parameters_agree(const struct parameters *set, const char *name, const char *value)
{
    const char *found = parameters_get(set, name);
    return found == NULL || value == NULL ? found == value : strcmp(found, value) == 0;
}
