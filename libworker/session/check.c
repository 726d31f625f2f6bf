#include "session/check.h"

#include <limits.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "pool/demand.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/facts.h"
#include "session/watch.h"
#include "session/work.h"

enum {
    ATTEMPTS = 3,
    LOOK_UPS_MAX = 16, /* one for each level of calls */
    WIDE_RELATIONS = 8,
    ITEMS_MAX = 2 * REACH_MAX,
    IDLE_SHARE = 100 /* checks that no one is waiting for take at most one part in this many of the time */
};

/* An object that is made, used and dropped between two checks is never seen, so they are not left for long.
 */
static const uint64_t INTERVAL_MIN_NS = 25 * MILLISECOND;
static const uint64_t INTERVAL_MAX_NS = 250 * MILLISECOND;
static const uint64_t SHARED_PATIENCE_NS = 100 * MILLISECOND;
static const uint64_t BATCHING_NS = MILLISECOND;
static const uint64_t UNREADABLE_NS = 10 * SECOND;

/* How an entry is checked, in the order that they are listed. */
enum manner {
    READ_ANEW,
    BY_VERSIONS,
    BY_VERSIONS_AND_NAMES,
    BY_WATCH, /* and names */
    BY_SNAPSHOT
};

struct item {
    struct catalog_entry *entry; /* with a reference */
    uint8_t manner;
    uint64_t digest;
    uint64_t names_digest;
    struct buffer relations; /* the object ids of those that are written to, as on the wire */
    struct facts *facts;     /* if it is being read */
};

static struct item *items_of(const struct check *check)
{
    return (struct item *)(void *)buffer_data(&check->items);
}

static size_t item_count(const struct check *check)
{
    return buffer_size(&check->items) / sizeof(struct item);
}

/* Takes the row's position off `reader`. The entry's key has the range of items that it was asked about. */
static struct item *item_of_row(struct session *session, const struct entry *entry, struct reader *reader)
{
    read_u16(reader);
    struct reader cell = reader_of(read_value(reader));
    uint64_t place = read_u64(&cell);
    if (place >= 1 && place <= entry->key[1] && entry->key[0] + place <= item_count(&session->check))
        return &items_of(&session->check)[entry->key[0] + place - 1];
    session->is_broken = true;
    return NULL;
}

static void take_version(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    struct item *item = frame->type == 'D' ? item_of_row(session_of(pipeline), entry, &reader) : NULL;
    if (item == NULL)
        return;
    item->digest += hash_bytes(reader.next, reader.left, 0); /* a sum, since rows come in any order */
    struct bytes oid = read_value(&reader);
    size_t size = buffer_size(&item->relations);
    if ((item->entry->use & (SQL_USE_INSERT | SQL_USE_MODIFY)) && oid.size == sizeof(uint32_t) &&
        (size == 0 || memcmp(buffer_data(&item->relations) + size - oid.size, oid.data, oid.size) != 0))
        write_bytes(&item->relations, oid);
}

static void take_name(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    struct item *item = frame->type == 'D' ? item_of_row(session_of(pipeline), entry, &reader) : NULL;
    if (item != NULL)
        item->names_digest += hash_bytes(reader.next, reader.left, 0);
}

static void take_fact(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct session *session = session_of(pipeline);
    struct reader reader = reader_of(frame->body);
    struct item *item = frame->type == 'D' ? item_of_row(session, entry, &reader) : NULL;
    if (item == NULL)
        return;
    const struct parameters *login = session->server->session.defaults;
    unsigned dialect =
        sql_dialect_of(NULL, parameters_get(login, "server_encoding"),
                       parameters_get(session->client->state.reported, "standard_conforming_strings"),
                       parameters_get(login, "server_version"));
    struct reader kind = reader_of(read_value(&reader));
    struct bytes text = read_value(&reader);
    facts_take_row(item->facts, reader.failed ? FACT_OTHER_LANGUAGE : read_u8(&kind), text, dialect);
}

static void collect(struct check *check, const struct reach *reach, struct buffer *entries)
{
    for (uint32_t i = 0; i < reach->count && buffer_size(entries) < ITEMS_MAX * sizeof(void *); i++) {
        struct catalog_entry *entry = reach->items[i].entry;
        if (entry->listed != check->stamp && reach_lacks_check(reach, entry))
            buffer_append(entries, (const void *)&entry, sizeof(void *));
        entry->listed = reach_lacks_check(reach, entry) ? check->stamp : entry->listed;
    }
}

static enum manner manner_of(const struct session *session, const struct catalog_entry *entry)
{
    if (entry->version == 0 || entry->is_stale)
        return READ_ANEW;
    if (session->check.is_quick)
        return BY_SNAPSHOT;
    if (!entry->is_wide)
        return BY_VERSIONS;
    return watch_covers(session, entry) ? BY_WATCH : BY_VERSIONS_AND_NAMES;
}

static struct catalog_entry *entry_at(struct bytes entries, size_t index)
{
    struct catalog_entry *entry = NULL;
    memcpy((void *)&entry, entries.data + index * sizeof(void *), sizeof(void *));
    return entry;
}

/* Returns how many items there are now. */
static size_t add_items(struct session *session, struct bytes entries, unsigned uses, enum manner manner)
{
    for (size_t i = 0; i < entries.size / sizeof(void *); i++) {
        struct item item = {.entry = entry_at(entries, i), .manner = (uint8_t)manner};
        if (!(item.entry->use & uses) || manner_of(session, item.entry) != manner)
            continue;
        item.entry->references++;
        item.facts = manner == READ_ANEW ? memory_zeroed(sizeof *item.facts) : NULL;
        buffer_append(&session->check.items, &item, sizeof item);
    }
    return item_count(&session->check);
}

static void ask(struct session *session, const struct internal_query *query,
                const struct reply_handler *handler, size_t first, size_t end)
{
    struct buffer names = {0};
    for (size_t i = first; i < end; i++)
        internal_array_add(&names, items_of(&session->check)[i].entry->name);
    if (end > first)
        internal_run(&session->pipeline, query, buffer_bytes(&names),
                     (struct entry){.audience = INTERNAL, .handler = handler, .key = {first, end - first}});
    buffer_release(&names);
}

static void wake_sharers(struct catalog *catalog)
{
    LIST_EACH (link, &catalog->unverified) {
        struct session *session = CONTAINER_OF(link, struct session, reach.link);
        if (session->check.is_waiting || session->server->rest != REST_NONE)
            session->server->holder_wake(session->server->holder);
        session->check.is_waiting = false;
    }
}

void check_release(struct session *session)
{
    struct check *check = &session->check;
    for (size_t i = 0; i < item_count(check); i++) {
        struct item *item = &items_of(check)[i];
        item->entry->references--;
        if (item->facts != NULL)
            facts_release(item->facts);
        free(item->facts);
        buffer_release(&item->relations);
    }
    buffer_release(&check->items);
    if (check->is_shared) {
        session_catalog(session)->running_since_ns = 0;
        wake_sharers(session_catalog(session));
    }
    check->is_shared = false;
}

static void note_width(struct session *session, const struct item *item, bool is_known)
{
    struct catalog *catalog = session_catalog(session);
    struct catalog_entry *entry = item->entry;
    entry->is_wide = buffer_size(&item->relations) >= WIDE_RELATIONS * sizeof(uint32_t);
    entry->watched_in = is_known ? entry->watched_in : 0;
    entry->fully_checked_ns = 0;
    if (item->manner != BY_VERSIONS_AND_NAMES)
        return;
    entry->names_digest = item->names_digest;
    entry->fully_checked = session->check.stamp;
    entry->fully_checked_ns = session->check.started_ns;
    if (entry->watched_in < catalog->watched_from)
        watch_add(catalog, entry, buffer_bytes(&item->relations));
}

static bool is_proved(const struct session *session, const struct item *item)
{
    const struct proof *snapshot = &session_catalog(session)->snapshot;
    struct catalog_entry *entry = item->entry;
    if (item->manner == BY_SNAPSHOT)
        return proof_covers(snapshot, entry->checked);
    bool holds = watch_covers(session, entry) && entry->names_digest == item->names_digest;
    entry->fully_checked_ns = holds ? entry->fully_checked_ns : 0;
    return holds;
}

/* Returns whether the entry is found to have changed. */
static bool apply(struct session *session, const struct item *item)
{
    struct catalog *catalog = session_catalog(session);
    struct catalog_entry *entry = item->entry;
    uint64_t stamp = session->check.stamp;
    if (entry->checked > stamp)
        return false;
    if (item->manner >= BY_WATCH) {
        entry->checked = is_proved(session, item) ? stamp : entry->checked;
        return false;
    }
    bool is_known = entry->version != 0 && entry->digest == item->digest;
    bool has_changed = entry->version != 0 && !is_known && !entry->is_stale;
    entry->changed = has_changed ? stamp : entry->changed;
    if (!is_known && item->facts == NULL) {
        entry->is_stale = true;
        catalog->generation = catalog_stamp();
        return has_changed;
    }
    if (!is_known || (entry->is_stale && item->facts != NULL))
        catalog_learn(catalog, entry, facts_view(item->facts));
    note_width(session, item, is_known);
    entry->digest = item->digest;
    entry->checked = stamp;
    return has_changed;
}

static void take_failure(struct session *session)
{
    struct pool *pool = session_pool(session);
    /* The first attempt may have run under the client's role. */
    if (++session->check.failures < 2 || strncmp(work_sqlstate(session), "42", 2) != 0)
        return;
    if (pool->catalog.unreadable_until_ns == 0)
        LOG_WARNING(
            "user \"%s\" cannot read the catalog of database \"%s\", so every statement counts as opaque "
            "code, which is slow: %s",
            pool->key.user, pool->key.database, report_field(buffer_bytes(&session->pipeline.error), 'M'));
    pool->catalog.unreadable_until_ns = session_now(session) + UNREADABLE_NS;
}

static void finish(struct session *session)
{
    struct check *check = &session->check;
    struct catalog *catalog = session_catalog(session);
    if (pipeline_has_failed(&session->pipeline)) {
        catalog->snapshot.has_held = false;
        take_failure(session);
    } else {
        check->failures = 0;
        bool has_changed = false;
        for (size_t i = 0; i < item_count(check); i++)
            has_changed |= apply(session, &items_of(check)[i]);
        if (has_changed)
            catalog_doubt_referrers(catalog, check->stamp);
    }
    uint64_t pause_ns = size_min(IDLE_SHARE * (session_now(session) - check->started_ns), INTERVAL_MAX_NS);
    if (check->is_shared)
        catalog->next_check_ns =
            check->started_ns + (pause_ns > INTERVAL_MIN_NS ? pause_ns : INTERVAL_MIN_NS);
    check_release(session);
}

static bool may_be_quick(const struct session *session, struct bytes entries)
{
    const struct proof *snapshot = &session_catalog(session)->snapshot;
    bool may = snapshot->has_held && work_can_ignore_settings(session);
    for (size_t i = 0; i < entries.size / sizeof(void *) && may; i++)
        may = !entry_at(entries, i)->is_stale && entry_at(entries, i)->version != 0 &&
              proof_covers(snapshot, entry_at(entries, i)->checked);
    return may;
}

/* Proofs come first, then versions, then facts, so a change between any two is found by the next check. */
static void ask_all(struct session *session, struct bytes entries)
{
    static const struct reply_handler VERSIONS = {.take = take_version};
    static const struct reply_handler NAMES = {.take = take_name};
    static const struct reply_handler FACTS = {.take = take_fact};
    bool has_wide = false;
    for (size_t i = 0; i < entries.size / sizeof(void *); i++)
        has_wide |= entry_at(entries, i)->watched_in != 0;
    work_isolate(session, session->check.failures == 0);
    watch_snapshot(session);
    if (has_wide)
        watch_relations(session);
    for (const struct catalog_queries *queries = CATALOG_QUERIES; queries < CATALOG_QUERIES + CATALOG_USES;
         queries++) {
        size_t first = item_count(&session->check);
        size_t ends[BY_SNAPSHOT];
        for (enum manner manner = READ_ANEW; manner < BY_SNAPSHOT; manner++)
            ends[manner] = add_items(session, entries, queries->use, manner);
        ask(session, &CATALOG_RELATION_NAMES, &NAMES, ends[BY_VERSIONS], ends[BY_WATCH]);
        ask(session, queries->versions, &VERSIONS, first, ends[BY_VERSIONS_AND_NAMES]);
        ask(session, queries->facts, &FACTS, first, ends[READ_ANEW]);
    }
}

static void start(struct session *session, const struct reach *own, bool is_shared)
{
    struct check *check = &session->check;
    struct catalog *catalog = session_catalog(session);
    check->stamp = catalog_stamp();
    check->started_ns = session_now(session);
    check->is_shared = is_shared;
    struct buffer entries = {0};
    collect(check, own, &entries);
    if (is_shared) {
        catalog->running_since_ns = check->started_ns;
        catalog->batching_until_ns = 0;
        catalog->next_check_ns = check->started_ns + INTERVAL_MIN_NS;
        LIST_EACH (link, &catalog->unverified)
            collect(check, CONTAINER_OF(link, struct reach, link), &entries);
    }

    work_begin(session, finish);
    check->is_quick = is_shared && may_be_quick(session, buffer_bytes(&entries));
    if (check->is_quick) {
        add_items(session, buffer_bytes(&entries), UINT_MAX, BY_SNAPSHOT);
        watch_snapshot(session);
    } else {
        ask_all(session, buffer_bytes(&entries));
    }
    work_end(session);
    buffer_release(&entries);
    session_pool(session)->entry->counters.catalog_checks++;
}

static bool has_given_up(const struct session *session)
{
    return session->check.failures >= ATTEMPTS ||
           session_now(session) < session_catalog(session)->unreadable_until_ns;
}

bool check_look_up(struct session *session, const struct request *request, bool afresh)
{
    struct progress *progress = request->progress;
    if (has_given_up(session) || progress->look_ups == LOOK_UPS_MAX)
        return true;
    if (afresh && progress->looked_after == 0)
        progress->looked_after = catalog_stamp();
    struct reach wanted = {.needs_check_after = progress->looked_after};
    reach_add(&wanted, session_catalog(session), request->effects);
    bool is_known = reach_is_confirmed(&wanted);
    if (!is_known) {
        progress->look_ups++;
        start(session, &wanted, false);
    }
    reach_release(&wanted);
    catalog_trim();
    return is_known;
}

static void join_sharers(struct session *session)
{
    if (!link_is_listed(&session->reach.link))
        list_append(&session_catalog(session)->unverified, &session->reach.link);
}

void check_note_rest(struct session *session)
{
    struct reach *reach = &session->reach;
    if (reach->needs_check_after == UINT64_MAX)
        reach->needs_check_after = catalog_stamp();
    if (reach->count > 0 && session->client->tracked)
        join_sharers(session);
}

static bool is_confirmed(const struct session *session)
{
    return reach_is_confirmed(&session->reach) || has_given_up(session);
}

/* A name that was read only afterwards, or has changed since, may have meant anything when it was used. */
static void conclude(struct session *session)
{
    struct reach *reach = &session->reach;
    struct changes *changes = &session->changes;
    for (uint32_t i = 0; i < reach->count; i++) {
        const struct catalog_entry *entry = reach->items[i].entry;
        uint32_t version = reach->items[i].version;
        changes_take_facts(changes, session->client, &entry->facts);
        if (reach_lacks_check(reach, entry) || (version != 0 && version != entry->version))
            changes->effects |= SQL_OPAQUE;
        else if (version == 0)
            changes->effects |= CHANGES_UNFORESEEN;
        if (version != entry->version && entry->has_tainted)
            session->server->session.residue |= RESIDUE_LASTING;
    }
    changes->effects |= reach->overflowed ? SQL_OPAQUE : 0;
    if (has_given_up(session))
        session_catalog(session)->next_check_ns = session_now(session) + INTERVAL_MIN_NS;
    reach_clear(reach);
    session->check.is_waiting = false;
    session->check.failures = 0;
    catalog_trim();
}

/* A check costs as much as a few quick transactions, so in a busy pool it waits a moment for more to end. */
static bool is_batching(struct session *session)
{
    const struct pool *pool = session_pool(session);
    struct catalog *catalog = session_catalog(session);
    uint32_t busy =
        pool->entry->servers -
        size_min(pool->entry->servers, pool->entry->idle_servers + pool->opening + pool->entry->pinned);
    if (session->server->rest != REST_UNSETTLED || pool->entry->waiting == 0 ||
        busy <= pool->unsettled_count / 4)
        return false;
    if (catalog->batching_until_ns == 0)
        catalog->batching_until_ns = session_now(session) + BATCHING_NS;
    return session_now(session) < catalog->batching_until_ns;
}

bool check_settle(struct session *session)
{
    struct catalog *catalog = session_catalog(session);
    if (session->reach.count == 0)
        return true;
    reach_complete(&session->reach, catalog);
    if (is_confirmed(session)) {
        conclude(session);
        return true;
    }
    join_sharers(session);
    session->check.is_waiting = catalog->running_since_ns != 0 &&
                                session_now(session) < catalog->running_since_ns + SHARED_PATIENCE_NS;
    session->check.is_waiting = session->check.is_waiting || is_batching(session);
    if (session->check.is_waiting)
        return false;
    if (session_pool(session)->entry->waiting > 0)
        demand_count_settling(session_pool(session));
    start(session, &session->reach, true);
    return false;
}

uint64_t check_due_ns(const struct session *session)
{
    const struct catalog *catalog = session_catalog(session);
    if (catalog->running_since_ns == 0 && catalog->batching_until_ns != 0)
        return catalog->batching_until_ns;
    return catalog->running_since_ns != 0 ? catalog->running_since_ns + SHARED_PATIENCE_NS
                                          : catalog->next_check_ns;
}
