#include "session/notes.h"

#include <stdlib.h>

#include "base/random.h"
#include "session/exchange.h"
#include "session/identity.h"
#include "session/statements.h"
#include "wire/writer.h"

enum {
    SETTING_NAME_MAX = 255
};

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

static void names_remove(struct buffer *list, const char *name)
{
    struct buffer rest = {0};
    NAMES_EACH (each, list) {
        if (strcmp(each.name, name) != 0)
            write_text(&rest, each.name);
    }
    buffer_release(list);
    *list = rest;
}

static bool lasts_one_transaction(const char *name)
{
    return strcmp(name, "transaction_isolation") == 0 || strcmp(name, "transaction_read_only") == 0 ||
           strcmp(name, "transaction_deferrable") == 0 || strcmp(name, "seed") == 0;
}

static void salt(struct notes *notes)
{
    notes->salt = random_u64() | 1;
    notes->salt_awaits_report = false;
}

/* For a local setting of unknown name. Programs that make one in every transaction would otherwise have no
 * use of their prepared statements. */
static void salt_until_report(struct notes *notes)
{
    notes->salt_awaits_report |= notes->salt == 0;
    notes->salt = random_u64() | 1;
}

static void note_parsing(struct notes *notes, const char *name)
{
    if (parameter_bears_on_parsing(name))
        salt(notes);
    notes->changes_dialect |=
        strcmp(name, "standard_conforming_strings") == 0 || strcmp(name, "client_encoding") == 0;
}

static void touch(struct notes *notes, const char *name)
{
    if (lasts_one_transaction(name))
        return;
    if (buffer_size(&notes->touched) > SQL_NAMES_MAX_BYTES) {
        notes->effects |= SQL_UNREADABLE;
        return;
    }
    names_add(&notes->touched, name);
    if (strcmp(name, "default_transaction_isolation") == 0) { /* SET SESSION CHARACTERISTICS */
        names_add(&notes->touched, "default_transaction_read_only");
        names_add(&notes->touched, "default_transaction_deferrable");
    }
    if (strcmp(name, "session_authorization") == 0)
        names_add(&notes->touched, "role");
    note_parsing(notes, name);
}

static void choose(struct notes *notes, const char *name)
{
    /* The lexer gives this name for any SET SESSION CHARACTERISTICS. */
    if (strcmp(name, "default_transaction_isolation") != 0 && names_include(&notes->touched, name))
        names_add(&notes->chosen, name);
}

static struct bytes bound_value(struct bytes bind_rest, unsigned long number)
{
    struct reader reader = reader_of(bind_rest);
    read_bytes(&reader, 2 * (size_t)read_u16(&reader));
    struct bytes value = {0};
    if (number <= read_u16(&reader)) {
        for (unsigned long i = 0; i < number; i++)
            value = read_value(&reader);
    }
    return value;
}

/* `finding` has the number of the parameter that names the setting. */
static void take_bound_setting(struct notes *notes, const struct finding *finding, struct bytes bind_rest)
{
    struct bytes value = bound_value(bind_rest, strtoul(finding->name, NULL, 10));
    char name[SETTING_NAME_MAX + 1] = "";
    bool readable = value.data != NULL && value.size <= SETTING_NAME_MAX;
    struct reader reader = reader_of(value);
    for (size_t i = 0; readable && i < value.size; i++) {
        uint8_t letter = read_u8(&reader);
        readable = letter > 0 && letter < 128;
        name[i] = (char)ascii_lower(letter);
    }
    bool is_local = finding->kind == SQL_NAME_LOCAL_PARAMETER;
    if (readable && is_local) {
        note_parsing(notes, name);
    } else if (readable) {
        touch(notes, name);
    } else if (is_local) {
        salt_until_report(notes);
    } else {
        notes->effects |= SQL_UNREADABLE;
        salt(notes);
    }
}

static void take_setting(struct exchange *exchange, const struct finding *finding, struct bytes bind_rest)
{
    struct notes *notes = &exchange->notes;
    if (finding->kind == SQL_NAME_SET_LOCAL) {
        note_parsing(notes, finding->name);
    } else if (finding->kind == SQL_NAME_SET_PARAMETER || finding->kind == SQL_NAME_LOCAL_PARAMETER) {
        take_bound_setting(notes, finding, bind_rest);
    } else if (finding->kind == SQL_NAME_SET) {
        touch(notes, finding->name);
        choose(notes, finding->name);
    } else if (finding->kind == SQL_NAME_RESET) {
        touch(notes, finding->name);
        names_remove(&notes->chosen, finding->name);
        PARAMETERS_EACH (each, exchange->client->startup) {
            if (setting_is_reset_by(each.name, finding->name))
                names_add(&notes->resets, each.name);
        }
    }
}

static void take_settings(struct exchange *exchange, struct effects effects, struct bytes bind_rest)
{
    struct notes *notes = &exchange->notes;
    notes->effects |= effects.bits;
    if (effects.bits & SQL_CREATES) /* search_path may begin with pg_temp */
        notes->effects |= SQL_MAKES_TEMPORARY;
    FINDINGS_EACH (each, effects) {
        take_setting(exchange, &each, bind_rest);
        /* The lexer will not see this name again when the statement is executed. */
        if ((effects.bits & SQL_PREPARES) && each.kind == SQL_NAME_SET && strchr(each.name, '.') != NULL)
            notes->effects |= SQL_UNREADABLE;
    }
    if (effects.bits & (SQL_RESETS_ALL | SQL_DISCARDS_ALL)) {
        notes->resets_all = true;
        buffer_release(&notes->chosen);
    }
    if (effects.bits & (SQL_RESETS_ALL | SQL_DISCARDS_ALL | SQL_OPAQUE | SQL_UNREADABLE | SQL_SETS_BUILTIN))
        salt(notes);
    if (effects.bits & SQL_UNREADABLE_LOCAL)
        salt_until_report(notes);
    if (effects.bits & (SQL_ADVANCES_SEQUENCE | SQL_OPAQUE))
        exchange->wrote = true;
    if (effects.bits & (SQL_TAINTS | SQL_MAKES_SLOT))
        exchange->server->doomed = true;
}

static void expect_deallocate(struct notes *notes, const char *name)
{
    write_text(&notes->deallocated, name);
    notes->holds_after_execute = true;
}

/* A statement of the protocol, unlike one of SQL, may be any command, even a DEALLOCATE. */
static void take_executed(struct exchange *exchange, const struct prepared *executed)
{
    struct effects effects =
        executed != NULL ? executed->statement->effects : (struct effects){.bits = SQL_OPAQUE};
    take_settings(exchange, effects, (struct bytes){0});
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_DEALLOCATE)
            expect_deallocate(&exchange->notes, each.name);
    }
    exchange->notes.holds_after_execute |= (effects.bits & (SQL_DEALLOCATES_ALL | SQL_DISCARDS_ALL)) != 0;
}

void notes_take_effects(struct exchange *exchange, struct effects effects, struct bytes bind_rest)
{
    struct notes *notes = &exchange->notes;
    if (effects_are_plain(effects))
        return;
    take_settings(exchange, effects, bind_rest);
    if (effects.bits & SQL_NEEDS_DATABASE)
        mailbox_post(exchange->sessions->pools.keeper, HERD_LEASE_EVICT, (struct bytes){0});
    if (!exchange->client->tracked)
        return;

    /* A Query runs at once, ahead of any portal that has only been bound. */
    struct buffer later = {0};
    if (bind_rest.data == NULL) {
        later = notes->deallocated;
        notes->deallocated = (struct buffer){0};
    }
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_DEALLOCATE)
            expect_deallocate(notes, each.name);
        else if (each.kind == SQL_NAME_EXECUTE)
            take_executed(exchange, statements_find(exchange->client, each.name));
    }
    write_bytes(&notes->deallocated, buffer_bytes(&later));
    buffer_release(&later);
    if (effects.bits & (SQL_DEALLOCATES_ALL | SQL_DISCARDS_ALL))
        notes->holds_after_execute = true;
    if (effects.bits & SQL_HIDDEN_DEALLOCATE) {
        statement_cache_clear(&exchange->server->session.statements);
        exchange->server->doomed = true;
    }
}

static void take_deallocate(struct exchange *exchange)
{
    struct buffer *list = &exchange->notes.deallocated;
    struct reader reader = reader_of(buffer_bytes(list));
    const char *name = read_text(&reader);
    if (reader.failed)
        return;
    if (exchange->client != NULL)
        statements_remove(exchange->client, name);
    buffer_consume(list, strlen(name) + 1);
}

static void take_deallocate_all(struct exchange *exchange)
{
    statement_cache_clear(&exchange->server->session.statements);
    buffer_release(&exchange->notes.strays);
    if (exchange->client != NULL)
        statements_forget_named(exchange->client);
}

static void take_discard_all(struct exchange *exchange)
{
    struct notes *notes = &exchange->notes;
    take_deallocate_all(exchange);
    exchange->server->session.sequences_private = true;
    notes->effects =
        (notes->effects & ~(uint32_t)(SQL_UNREADABLE | SQL_TAINTS)) | SQL_DISCARDS_ALL | SQL_RELEASES;
    notes->resets_all = true;
    exchange->unknown_state_is_gone = true;
}

static bool starts_with(const char *tag, const char *prefix)
{
    return strncmp(tag, prefix, strlen(prefix)) == 0;
}

void notes_take_tag(struct exchange *exchange, const char *tag)
{
    if (starts_with(tag, "SELECT"))
        return;
    if (starts_with(tag, "INSERT") || starts_with(tag, "UPDATE") || starts_with(tag, "MERGE") ||
        starts_with(tag, "COPY"))
        exchange->wrote = true;
    else if (strcmp(tag, "DEALLOCATE") == 0)
        take_deallocate(exchange);
    else if (strcmp(tag, "DEALLOCATE ALL") == 0)
        take_deallocate_all(exchange);
    else if (strcmp(tag, "DISCARD ALL") == 0)
        take_discard_all(exchange);
    else if (strcmp(tag, "ROLLBACK") == 0)
        exchange->notes.rolled_back = true;
}

void notes_forget_resets(struct notes *notes)
{
    notes->resets_all = false;
    notes->reset_has_run = false;
    buffer_release(&notes->resets);
}

bool notes_are_blank(const struct notes *notes)
{
    const uint32_t lasting = SQL_MAY_PIN | SQL_UNREADABLE | SQL_RELEASES | SQL_OPAQUE | SQL_RESETS_ALL |
                             SQL_DISCARDS_ALL | SQL_SETS_BUILTIN | SQL_TAINTS;
    return (notes->effects & lasting) == 0 && !notes->resets_all && buffer_size(&notes->touched) == 0 &&
           buffer_size(&notes->strays) == 0;
}

void notes_clear(struct notes *notes)
{
    buffer_release(&notes->touched);
    buffer_release(&notes->chosen);
    buffer_release(&notes->resets);
    buffer_release(&notes->deallocated);
    buffer_release(&notes->strays);
    *notes = (struct notes){0};
}
