/* What a pool's statements can reach through stored code, name by name. Only the names that are used are
 * read, and every object of a name counts, whatever its schema. What is here may be out of date: see reach.h.
 */
#pragma once
#include "base/list.h"
#include "base/table.h"
#include "sql/effects.h"
#include "state/proof.h"

/* Further uses, of the empty name, for code that runs without being named. */
enum {
    CATALOG_USE_EXPRESSIONS = 16, /* operators, casts and the checks of domains */
    CATALOG_USE_SCHEMA = 32       /* event triggers */
};

/* Further effects. */
#define CATALOG_STORES_PID SQL_BIT(59) /* a default or a trigger calls pg_backend_pid */
#define CATALOG_UNREAD SQL_BIT(60)
#define CATALOG_AFFECTS_PARSING SQL_BIT(61)
#define CATALOG_CACHED_SEQUENCE SQL_BIT(62) /* a session takes several of its values at once */
#define CATALOG_SETS SQL_BIT(63)            /* for the session */

/* What the objects of one name do when they are used in one way. */
struct catalog_facts {
    struct effects effects;
    struct bytes literals;  /* terminated: see sql/literals.h */
    struct bytes sequences; /* the object ids of those that they may advance, as on the wire */
};

struct catalog_entry {
    struct table_node node;
    uint32_t references;
    uint32_t version; /* 0 until it has been read; it rises each time that it is */
    uint8_t use;      /* one of enum sql_use, or of the further ones */
    bool is_stale;    /* the digest has changed, so it must be read again */
    bool has_tainted; /* some version has had an effect that cannot be asked about */
    uint64_t digest;  /* of the catalog's rows that the facts come from */
    uint64_t checked; /* the stamp of the last check that confirmed them */
    uint64_t listed;  /* the stamp of the last check that it was put into */
    uint64_t changed; /* that of the last check that found another digest */

    /* For one that stands for many relations: see session/watch.h. */
    bool is_wide;
    uint64_t names_digest;
    uint64_t watched_in;
    uint64_t fully_checked;
    uint64_t fully_checked_ns;

    uint64_t visited;
    uint64_t reached; /* the effects of all that it leads to, as of `reached_in` */
    uint64_t reached_in;
    struct catalog_facts facts;
    size_t facts_size;
    char name[];
};

struct catalog {
    struct table entries;
    struct link link;
    uint64_t generation;
    struct buffer settings;  /* names of custom settings that have been met, to look for after opaque code */
    uint64_t next_survey_ns; /* when all functions are next searched for such names */

    /* For session/check.c. */
    struct link unverified;       /* of struct reach */
    uint64_t running_since_ns;    /* of the check that is under way for them, or 0 */
    uint64_t next_check_ns;       /* when they are checked although no one is waiting */
    uint64_t unreadable_until_ns; /* the pool's role may not read the catalog */
    uint64_t batching_until_ns;   /* till then the next check waits for more sessions; or 0 */

    uint64_t lookups_doubted; /* for session/lookups.c: the stamp of the last that failed */

    /* For session/watch.c. */
    struct proof snapshot;
    struct buffer watched; /* SQL: a list of relations */
    uint64_t watched_from; /* the stamps of its beginning, and of its last addition */
    uint64_t watched_until;
};

void catalog_init(struct catalog *catalog);
void catalog_release(struct catalog *catalog);

/* Makes the entry if need be. It lasts until the next catalog_trim(), unless it has references. */
struct catalog_entry *catalog_obtain(struct catalog *catalog, const char *name, unsigned use);

/* Forgets the entries without references, in all catalogs, if together they have grown too large. */
void catalog_trim(void);

/* Copies `facts`. */
void catalog_learn(struct catalog *catalog, struct catalog_entry *entry, struct catalog_facts facts);

/* Facts name what they lead to, and an entry that has changed in the check of this stamp may have been
 * renamed. */
void catalog_doubt_referrers(struct catalog *catalog, uint64_t stamp);

/* Have every entry read again before it is relied on. */
void catalog_doubt_all(struct catalog *catalog);

void catalog_remember_setting(struct catalog *catalog, const char *name);

/* The effects of the entry and of all that it leads to. */
uint64_t catalog_reached(struct catalog *catalog, struct catalog_entry *entry);

/* The same for a statement, without its own. */
uint64_t catalog_reached_by(struct catalog *catalog, struct effects effects);

/* Rises with each call, to tell which of two events in this process came first. */
uint64_t catalog_stamp(void);

struct use_cursor {
    struct catalog_entry *entry;
    struct catalog *catalog;
    struct finding mention;
    unsigned unnamed_uses;
};

bool use_next(struct use_cursor *cursor);

/* The entries that a statement or an object leads to directly, as `cursor.entry`. */
#define USES_EACH(cursor, in, effects)                                                                       \
    for (struct use_cursor cursor = {.catalog = (in),                                                        \
                                     .mention.rest = reader_of((effects).mentions),                          \
                                     .unnamed_uses =                                                         \
                                         ((effects).bits & SQL_EVALUATES ? CATALOG_USE_EXPRESSIONS : 0U) |   \
                                         ((effects).bits & SQL_CHANGES_SCHEMA ? CATALOG_USE_SCHEMA : 0U)};   \
         use_next(&(cursor));)
