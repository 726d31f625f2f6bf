#include "state/changes.h"

#include <stdlib.h>

#include "base/memory.h"
#include "protocol/bind.h"
#include "protocol/writer.h"
#include "sql/literals.h"
#include "state/setting.h"

enum {
    LITERALS_MAX_BYTES = 2048,
    SEARCHED_MAX = 64 * 1024 /* of one text, for literals */
};

static void define(struct changes *changes, const struct client_session *client, const char *name)
{
    if (!setting_is_custom(name) || parameters_get(client->state.marks, name) != NULL)
        return;
    if (buffer_size(&changes->defined) > SQL_NAMES_MAX_BYTES)
        changes->effects |= SQL_UNREADABLE_LOCAL;
    else
        names_add(&changes->defined, name);
}

void changes_touch(struct changes *changes, const char *name)
{
    if (setting_is_fleeting(name))
        return;
    if (buffer_size(&changes->touched) > SQL_NAMES_MAX_BYTES) {
        changes->effects |= SQL_UNREADABLE;
        return;
    }
    names_add(&changes->touched, name);
    if (strcmp(name, "default_transaction_isolation") == 0) { /* SET SESSION CHARACTERISTICS */
        names_add(&changes->touched, "default_transaction_read_only");
        names_add(&changes->touched, "default_transaction_deferrable");
    }
    if (strcmp(name, IDENTITY[0]) == 0)
        names_add(&changes->touched, IDENTITY[1]);
}

struct bound_name changes_bound_name(const struct finding *finding, struct bytes bind_rest, unsigned dialect)
{
    struct bytes value = bind_value(bind_rest, strtoul(finding->name, NULL, 10));
    struct bound_name name = {""};
    if (value.size == 0 || value.size >= sizeof name.text || memchr(value.data, 0, value.size) != NULL ||
        !sql_name_is_portable(value, dialect))
        return name;
    for (size_t i = 0; i < value.size; i++)
        name.text[i] = (char)ascii_lower(value.data[i]);
    return name;
}

static bool is_local(enum sql_name_kind kind)
{
    return kind == SQL_NAME_SET_LOCAL || kind == SQL_NAME_RESET_LOCAL || kind == SQL_NAME_LOCAL_PARAMETER;
}

static void take_setting(struct changes *changes, const struct client_session *client,
                         enum sql_name_kind kind, const char *name)
{
    if (name[0] == '\0') {
        changes->effects |= is_local(kind) ? SQL_UNREADABLE_LOCAL : SQL_UNREADABLE;
        return;
    }
    define(changes, client, name);
    if (strcmp(name, "seed") == 0)
        changes->effects |= SQL_TAINTS;
    if (!is_local(kind))
        changes_touch(changes, setting_current_name(name));
}

static void take_choice(struct changes *changes, enum sql_name_kind kind, const char *name)
{
    static const char *const characteristics[] = {
        "default_transaction_isolation", "default_transaction_read_only", "default_transaction_deferrable"};
    /* The lexer gives the first name for any SET SESSION CHARACTERISTICS. */
    if (kind == SQL_NAME_SET && strcmp(name, characteristics[0]) == 0) {
        for (size_t i = 0; i < COUNT_OF(characteristics); i++) {
            names_add(&changes->chosen, characteristics[i]);
            names_add(&changes->reset, characteristics[i]);
        }
        return;
    }
    names_remove(kind == SQL_NAME_RESET ? &changes->chosen : &changes->reset, name);
    names_add(kind == SQL_NAME_RESET ? &changes->reset : &changes->chosen, name);
}

void changes_take_statement(struct changes *changes, const struct client_session *client,
                            struct effects effects, struct bytes bind_rest)
{
    const uint64_t urgent = SQL_MAY_PIN | SQL_UNREADABLE | SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT |
                            SQL_RESETS_ALL | SQL_SETS_BUILTIN | SQL_LISTS_STATEMENTS;
    changes->effects |= effects.bits & ~SQL_DESCRIPTIVE;
    changes->is_urgent |= (effects.bits & urgent) || ((effects.bits & SQL_RELEASES) && client->pins != 0);
    FINDINGS_EACH (each, effects.names) {
        struct bound_name bound;
        bool is_bound = each.kind == SQL_NAME_SET_PARAMETER || each.kind == SQL_NAME_LOCAL_PARAMETER;
        if (is_bound)
            bound = changes_bound_name(&each, bind_rest, client_session_dialect(client));
        const char *name = is_bound ? bound.text : setting_current_name(each.name);
        if (each.kind <= SQL_NAME_LOCAL_PARAMETER)
            take_setting(changes, client, each.kind, name);
        changes->is_urgent |= !is_local(each.kind);
        if (!is_local(each.kind) && each.kind <= SQL_NAME_LOCAL_PARAMETER &&
            names_include(&changes->touched, name))
            take_choice(changes, each.kind, name);
    }
}

static void take_sequences(struct changes *changes, struct bytes sequences)
{
    for (size_t at = 0; at < sequences.size; at += sizeof(uint32_t)) {
        struct bytes known = buffer_bytes(&changes->sequences);
        size_t found = 0;
        while (found < known.size && memcmp(known.data + found, sequences.data + at, sizeof(uint32_t)) != 0)
            found += sizeof(uint32_t);
        if (found == sizeof(uint32_t) * SEQUENCE_VALUES_MAX)
            changes->effects |= SQL_UNNAMED_SEQUENCE;
        else if (found == known.size)
            buffer_append(&changes->sequences, sequences.data + at, sizeof(uint32_t));
    }
}

void changes_take_facts(struct changes *changes, const struct client_session *client,
                        const struct catalog_facts *facts)
{
    changes->effects |= facts->effects.bits;
    changes->sets_by_code |= (facts->effects.bits & CATALOG_SETS) != 0;
    FINDINGS_EACH (each, facts->effects.names) {
        if (each.kind <= SQL_NAME_RESET_LOCAL)
            take_setting(changes, client, each.kind, each.name);
    }
    changes_take_literals(changes, facts->literals);
    take_sequences(changes, facts->sequences);
}

void changes_take_literals(struct changes *changes, struct bytes text)
{
    char found[SQL_LITERAL_MAX];
    text.size = size_min(text.size, SEARCHED_MAX);
    while (sql_next_literal(&text, found) != LITERAL_NONE)
        names_add_within(&changes->literals, found, LITERALS_MAX_BYTES);
}

void changes_take_bound_literals(struct changes *changes, struct bytes bind_rest)
{
    BIND_VALUES_EACH (each, bind_rest)
        changes_take_literals(changes, each.value);
}

bool changes_need_probe(const struct changes *changes, const struct client_session *client)
{
    const uint64_t lasting = SQL_MAY_PIN | SQL_UNREADABLE | SQL_UNREADABLE_LOCAL | SQL_OPAQUE |
                             CHANGES_UNFORESEEN | SQL_SETS_BUILTIN | SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT |
                             SQL_HIDDEN_DEALLOCATE;
    bool may_reset = (changes->effects & SQL_RESETS_ALL) && client->state.settings != client->startup;
    return (changes->effects & lasting) || may_reset ||
           ((changes->effects & SQL_RELEASES) && client->pins != 0) || buffer_size(&changes->touched) > 0 ||
           buffer_size(&changes->defined) > 0;
}

bool changes_may_mark(const struct changes *changes)
{
    const uint64_t marking =
        SQL_MAKES_TEMPORARY | SQL_UNREADABLE | SQL_UNREADABLE_LOCAL | SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT;
    return (changes->effects & marking) || changes_are_opaque(changes) || buffer_size(&changes->defined) > 0;
}

static const uint64_t SEQUENCE_EFFECTS = SQL_ADVANCES_SEQUENCE | SQL_UNNAMED_SEQUENCE;

void changes_clear_settings(struct changes *changes)
{
    buffer_release(&changes->touched);
    buffer_release(&changes->chosen);
    buffer_release(&changes->reset);
    buffer_release(&changes->defined);
    *changes = (struct changes){.effects = changes->effects & SEQUENCE_EFFECTS,
                                .literals = changes->literals,
                                .sequences = changes->sequences};
}

void changes_clear_sequences(struct changes *changes)
{
    changes->effects &= ~SEQUENCE_EFFECTS;
    buffer_release(&changes->sequences);
}

void changes_clear(struct changes *changes)
{
    changes_clear_settings(changes);
    changes_clear_sequences(changes);
    buffer_release(&changes->literals);
}
