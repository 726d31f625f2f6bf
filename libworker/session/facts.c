#include "session/facts.h"

#include <stdlib.h>

#include "pgherd/types.h"
#include "protocol/writer.h"
#include "sql/keyword.h"
#include "sql/literals.h"
#include "sql/tree.h"
#include "state/names.h"

enum {
    LIST_MAX_BYTES = 256 * 1024, /* a name whose objects lead to more is opaque */
    LITERALS_MAX_BYTES = 1024
};

static void take_literals(struct facts *facts, struct bytes text)
{
    char found[SQL_LITERAL_MAX];
    while (sql_next_literal(&text, found) != LITERAL_NONE)
        names_add_within(&facts->literals, found, LITERALS_MAX_BYTES);
}

/* The same function is often there once for each tenant's schema. */
static void add_list(struct facts *facts, struct buffer *list, struct bytes more)
{
    if (more.size == 0 ||
        (buffer_size(list) >= more.size &&
         bytes_equal((struct bytes){buffer_data(list) + buffer_size(list) - more.size, more.size}, more)))
        return;
    if (buffer_size(list) + more.size > LIST_MAX_BYTES)
        facts->findings.effects |= SQL_OPAQUE;
    else
        write_bytes(list, more);
}

static void add_name(struct facts *facts, struct buffer *list, unsigned kind, struct bytes name,
                     unsigned dialect)
{
    struct buffer entry = {0};
    write_u8(&entry, (uint8_t)kind);
    write_bytes(&entry, name);
    write_u8(&entry, 0);
    if (name.size > 0 && memchr(name.data, 0, name.size) == NULL && sql_name_is_portable(name, dialect))
        add_list(facts, list, buffer_bytes(&entry));
    else
        facts->findings.effects |= SQL_OPAQUE;
    buffer_release(&entry);
}

static void take_body(struct facts *facts, struct bytes body, enum sql_language language, unsigned dialect)
{
    struct sql_findings found = effects_scan(body, language, dialect);
    facts->findings.effects |= found.effects;
    add_list(facts, &facts->findings.names, buffer_bytes(&found.names));
    add_list(facts, &facts->findings.mentions, buffer_bytes(&found.mentions));
    if ((found.effects & (SQL_OPAQUE | SQL_READS_CUSTOM)) || buffer_size(&found.names) > 0)
        take_literals(facts, body);
    sql_findings_release(&found);
}

static void take_tree(struct facts *facts, struct bytes tree, unsigned dialect)
{
    struct buffer constants = {0};
    sql_scan_tree(tree, dialect, &facts->findings, &constants);
    take_literals(facts, buffer_bytes(&constants));
    buffer_release(&constants);
}

static void take_setting(struct facts *facts, struct bytes entry, unsigned dialect)
{
    struct buffer name = {0};
    for (size_t i = 0; i < entry.size && entry.data[i] != '='; i++)
        write_u8(&name, ascii_lower(entry.data[i]));
    if (buffer_size(&name) > 0 && memchr(buffer_data(&name), '.', buffer_size(&name)) != NULL)
        add_name(facts, &facts->findings.names, SQL_NAME_SET_LOCAL, buffer_bytes(&name), dialect);
    buffer_release(&name);
}

static void take_use(struct facts *facts, unsigned uses, struct bytes name, unsigned dialect)
{
    struct sql_word word = sql_word_find(name);
    if (word.builtin != NULL)
        facts->findings.effects |= word.builtin->effects;
    if (word.keyword == KEYWORD_PG_SETTINGS && (uses & SQL_USE_MODIFY))
        facts->findings.effects |= SQL_SETS_BUILTIN;
    add_name(facts, &facts->findings.mentions, uses, name, dialect);
}

static void take_sequence(struct facts *facts, struct bytes digits)
{
    bool is_cached = digits.size > 0 && digits.data[digits.size - 1] == '+';
    facts->findings.effects |= is_cached ? CATALOG_CACHED_SEQUENCE : 0;
    uint32_t oid = 0;
    for (size_t i = 0; i < digits.size - is_cached; i++)
        oid = oid * 10 + (digits.data[i] - (uint32_t)'0');
    if (buffer_size(&facts->sequences) < LITERALS_MAX_BYTES)
        write_u32(&facts->sequences, oid);
}

void facts_take_row(struct facts *facts, enum fact_kind kind, struct bytes text, unsigned dialect)
{
    switch (kind) {
    case FACT_SQL:
    case FACT_PLPGSQL: {
        enum sql_language language = kind == FACT_SQL ? LANGUAGE_SQL_BODY : LANGUAGE_PLPGSQL;
        take_body(facts, text, language, dialect & ~(unsigned)SQL_BACKSLASH_ESCAPES);
        if (dialect & SQL_BACKSLASH_ESCAPES)
            take_body(facts, text, language, dialect);
        break;
    }
    case FACT_LIBRARY:
        facts->findings.effects |= sql_library_is_harmless(text) ? 0 : SQL_OPAQUE;
        break;
    case FACT_SETTING:
        take_setting(facts, text, dialect);
        break;
    case FACT_TREE:
        take_tree(facts, text, dialect);
        break;
    case FACT_BUILTIN: {
        char name[HERD_NAME_SIZE] = "";
        if (text.size > 0)
            memcpy(name, text.data, size_min(text.size, sizeof name - 1));
        facts->findings.effects |= sql_effects_of_use(name, SQL_USE_CALL);
        break;
    }
    case FACT_UNREPLICATED:
        facts->findings.effects |= SQL_SERVER_SPECIFIC;
        break;
    case FACT_CALLS:
    case FACT_READS:
        take_use(facts, kind == FACT_CALLS ? SQL_USE_CALL : SQL_USE_READ, text, dialect);
        break;
    case FACT_INSERTS:
    case FACT_MODIFIES:
    case FACT_WRITES:
        take_use(facts,
                 (kind != FACT_MODIFIES ? SQL_USE_INSERT : 0) | (kind != FACT_INSERTS ? SQL_USE_MODIFY : 0),
                 text, dialect);
        break;
    case FACT_SEQUENCE:
    case FACT_IDENTITY:
        facts->findings.effects |= kind == FACT_IDENTITY ? SQL_ADVANCES_SEQUENCE : SQL_SERVER_SPECIFIC;
        take_sequence(facts, text);
        break;
    default:
        facts->findings.effects |= SQL_OPAQUE;
        take_literals(facts, text);
    }
}

struct catalog_facts facts_view(const struct facts *facts)
{
    return (struct catalog_facts){effects_of(&facts->findings), buffer_bytes(&facts->literals),
                                  buffer_bytes(&facts->sequences)};
}

void facts_release(struct facts *facts)
{
    sql_findings_release(&facts->findings);
    buffer_release(&facts->literals);
    buffer_release(&facts->sequences);
}
