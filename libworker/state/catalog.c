#include "state/catalog.h"

#include <stdlib.h>

#include "state/names.h"
#include "state/setting.h"

enum {
    MEMORY_MAX = 32 * 1024 * 1024, /* in one worker */
    SETTINGS_MAX_BYTES = 4096,
    WALK_MAX = 8192 /* what leads to more entries than this is opaque */
};

static struct link catalogs = {&catalogs, &catalogs};
static size_t memory_used;
static size_t memory_limit = MEMORY_MAX;
static uint64_t last_stamp;

uint64_t catalog_stamp(void)
{
    return ++last_stamp;
}

void catalog_init(struct catalog *catalog)
{
    *catalog = (struct catalog){.generation = catalog_stamp(), .watched_from = catalog_stamp()};
    list_init(&catalog->unverified);
    list_append(&catalogs, &catalog->link);
}

static size_t entry_size(const char *name)
{
    return sizeof(struct catalog_entry) + strlen(name) + 1;
}

/* All of an entry's facts are in one block, which begins with the names. */
static void free_facts(struct catalog_entry *entry)
{
    free((void *)entry->facts.effects.names.data);
    memory_used -= entry->facts_size;
}

static void forget_unused(struct catalog *catalog)
{
    for (struct table_node *node = table_walk(&catalog->entries, NULL), *next = NULL; node != NULL;
         node = next) {
        struct catalog_entry *entry = CONTAINER_OF(node, struct catalog_entry, node);
        next = table_walk(&catalog->entries, node);
        if (entry->references > 0)
            continue;
        table_remove(&catalog->entries, node);
        memory_used -= entry_size(entry->name);
        free_facts(entry);
        free(entry);
    }
    catalog->generation = catalog_stamp();
}

void catalog_release(struct catalog *catalog)
{
    forget_unused(catalog);
    table_release(&catalog->entries);
    buffer_release(&catalog->settings);
    buffer_release(&catalog->watched);
    list_remove(&catalog->link);
}

void catalog_trim(void)
{
    if (memory_used <= memory_limit)
        return;
    LIST_EACH (link, &catalogs)
        forget_unused(CONTAINER_OF(link, struct catalog, link));
    memory_limit = memory_used + MEMORY_MAX;
}

struct catalog_entry *catalog_obtain(struct catalog *catalog, const char *name, unsigned use)
{
    size_t length = strlen(name);
    uint64_t hash = hash_bytes(name, length, use);
    TABLE_EACH_MATCH (node, &catalog->entries, hash) {
        struct catalog_entry *entry = CONTAINER_OF(node, struct catalog_entry, node);
        if (entry->use == use && strcmp(entry->name, name) == 0)
            return entry;
    }
    struct catalog_entry *entry = memory_zeroed(entry_size(name));
    entry->use = (uint8_t)use;
    entry->facts.effects.bits = CATALOG_UNREAD | sql_effects_of_use(name, use);
    memcpy(entry->name, name, length + 1);
    table_insert(&catalog->entries, &entry->node, hash);
    memory_used += entry_size(name);
    return entry;
}

void catalog_remember_setting(struct catalog *catalog, const char *name)
{
    if (setting_is_custom(name))
        names_add_within(&catalog->settings, name, SETTINGS_MAX_BYTES);
}

static uint64_t take_names(struct catalog *catalog, struct bytes names)
{
    uint64_t bits = 0;
    FINDINGS_EACH (each, names) {
        if (each.kind >
            SQL_NAME_RESET_LOCAL) { /* it runs a prepared statement, by the client's name for it */
            bits |= each.kind == SQL_NAME_EXECUTE ? SQL_LISTS_STATEMENTS | SQL_OPAQUE : 0;
            continue;
        }
        catalog_remember_setting(catalog, each.name);
        bits |= setting_bears_on_parsing(each.name) ? CATALOG_AFFECTS_PARSING : 0;
        bits |= each.kind == SQL_NAME_SET ? CATALOG_SETS : 0;
    }
    return bits;
}

/* What stored code reads, opaque code may set. The rows of triggers are too many to be candidates. */
static void remember_literal(struct catalog *catalog, const char *literal)
{
    if (literal[0] > '9' && strncmp(literal, "new.", 4) != 0 && strncmp(literal, "old.", 4) != 0)
        catalog_remember_setting(catalog, literal);
}

static struct bytes place_at(uint8_t **next, struct bytes bytes)
{
    struct bytes placed = {*next, bytes.size};
    if (bytes.size > 0) {
        memcpy(*next, bytes.data, bytes.size);
        *next += bytes.size;
    }
    return placed;
}

void catalog_learn(struct catalog *catalog, struct catalog_entry *entry, struct catalog_facts facts)
{
    free_facts(entry);
    entry->facts_size =
        facts.effects.names.size + facts.effects.mentions.size + facts.literals.size + facts.sequences.size;
    memory_used += entry->facts_size;
    uint8_t *next = entry->facts_size > 0 ? memory_resize(NULL, entry->facts_size) : NULL;
    entry->facts.effects.names = place_at(&next, facts.effects.names);
    entry->facts.effects.mentions = place_at(&next, facts.effects.mentions);
    entry->facts.literals = place_at(&next, facts.literals);
    entry->facts.sequences = place_at(&next, facts.sequences);
    if (facts.effects.bits & SQL_USES_PIDS) /* it is after the process, and not its client */
        facts.effects.bits &= ~SQL_ASKS_PID;
    entry->facts.effects.bits = (facts.effects.bits & (~SQL_DESCRIPTIVE | SQL_NEEDS_PRIMARY)) |
                                sql_effects_of_use(entry->name, entry->use) |
                                take_names(catalog, facts.effects.names) |
                                sql_effects_of_settings(facts.effects.names);
    for (struct reader reader = reader_of(facts.literals);
         reader.left > 0 && (facts.effects.bits & SQL_READS_CUSTOM);)
        remember_literal(catalog, read_text(&reader));
    entry->has_tainted |=
        (facts.effects.bits & (SQL_UNREADABLE | SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT)) != 0;
    entry->version++;
    entry->is_stale = false;
    catalog->generation = catalog_stamp();
}

bool use_next(struct use_cursor *cursor)
{
    struct finding *mention = &cursor->mention;
    if (mention->kind == 0 && !finding_next(mention)) {
        mention->kind = cursor->unnamed_uses;
        mention->name = "";
        cursor->unnamed_uses = 0;
    }
    if (mention->kind & (SQL_USE_INSERT | SQL_USE_MODIFY))
        mention->kind &= ~(unsigned)SQL_USE_READ;
    unsigned use = mention->kind & (0 - mention->kind);
    mention->kind -= use;
    if (use != 0)
        cursor->entry = catalog_obtain(cursor->catalog, mention->name, use);
    return use != 0;
}

void catalog_doubt_referrers(struct catalog *catalog, uint64_t stamp)
{
    size_t count = 0;
    struct catalog_entry **entries =
        (struct catalog_entry **)memory_resize(NULL, (catalog->entries.count + 1) * sizeof(void *));
    for (struct table_node *node = NULL; (node = table_walk(&catalog->entries, node)) != NULL;)
        entries[count++] = CONTAINER_OF(node, struct catalog_entry, node);
    for (size_t i = 0; i < count; i++) {
        USES_EACH (use, catalog, entries[i]->facts.effects)
            entries[i]->is_stale |=
                use.entry->changed == stamp && use.entry->name[0] != '\0' && use.entry != entries[i];
    }
    free((void *)entries);
    catalog->generation = catalog_stamp();
}

void catalog_doubt_all(struct catalog *catalog)
{
    for (struct table_node *node = NULL; (node = table_walk(&catalog->entries, node)) != NULL;)
        CONTAINER_OF(node, struct catalog_entry, node)->is_stale = true;
    catalog->generation = catalog_stamp();
}

uint64_t catalog_reached(struct catalog *catalog, struct catalog_entry *entry)
{
    if (entry->reached_in == catalog->generation)
        return entry->reached;
    static struct catalog_entry *found[WALK_MAX];
    size_t count = 1;
    found[0] = entry;
    entry->visited = catalog_stamp();
    entry->reached = 0;
    for (size_t i = 0; i < count; i++) {
        entry->reached |= found[i]->facts.effects.bits | (found[i]->is_stale ? CATALOG_UNREAD : 0);
        USES_EACH (use, catalog, found[i]->facts.effects) {
            if (use.entry->visited != entry->visited && count < WALK_MAX)
                found[count++] = use.entry;
            use.entry->visited = entry->visited;
        }
    }
    entry->reached |= count == WALK_MAX ? SQL_OPAQUE : 0;
    if (entry->use > SQL_USE_READ && (entry->reached & SQL_ASKS_PID))
        entry->reached = (entry->reached & ~SQL_ASKS_PID) | CATALOG_STORES_PID;
    entry->reached_in = catalog->generation;
    return entry->reached;
}

uint64_t catalog_reached_by(struct catalog *catalog, struct effects effects)
{
    uint64_t bits = 0;
    USES_EACH (use, catalog, effects)
        bits |= catalog_reached(catalog, use.entry);
    return bits;
}
