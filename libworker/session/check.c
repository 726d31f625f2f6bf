#include "session/check.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "pool/demand.h"
#include "protocol/report.h"
#include "session/facts.h"
#include "session/work.h"

enum {
    ATTEMPTS = 3,
    LOOK_UPS_MAX = 16, /* one for each level of calls */
    ITEMS_MAX = 2 * REACH_MAX,
    IDLE_SHARE = 100 /* checks that no one is waiting for take at most one part in this many of the time */
};

/* An object that is made, used and dropped between two checks is never seen, so they are not left for long.
 */
static const uint64_t INTERVAL_MIN_NS = 25 * MILLISECOND;
static const uint64_t INTERVAL_MAX_NS = 250 * MILLISECOND;
static const uint64_t SHARED_PATIENCE_NS = 100 * MILLISECOND;
static const uint64_t UNREADABLE_NS = 10 * SECOND;

struct item {
    struct catalog_entry *entry; /* with a reference */
    uint64_t digest;
    struct facts *facts; /* if it is being read */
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
    if (item != NULL) /* a sum, since rows come in any order */
        item->digest += hash_bytes(reader.next, reader.left, 0);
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

static void gather(struct check *check, const struct reach *reach, struct buffer *entries)
{
    for (uint32_t i = 0; i < reach->count && buffer_size(entries) < ITEMS_MAX * sizeof(void *); i++) {
        struct catalog_entry *entry = reach->items[i].entry;
        if (entry->listed != check->stamp && reach_lacks_check(reach, entry))
            buffer_append(entries, (const void *)&entry, sizeof(void *));
        entry->listed = reach_lacks_check(reach, entry) ? check->stamp : entry->listed;
    }
}

static void add_items(struct check *check, struct bytes entries, unsigned use, bool reads)
{
    for (size_t at = 0; at < entries.size; at += sizeof(void *)) {
        struct item item = {0};
        memcpy((void *)&item.entry, entries.data + at, sizeof(void *));
        if (item.entry->use != use || (item.entry->version == 0 || item.entry->is_stale) != reads)
            continue;
        item.entry->references++;
        item.facts = reads ? memory_zeroed(sizeof *item.facts) : NULL;
        buffer_append(&check->items, &item, sizeof item);
    }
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
    }
    buffer_release(&check->items);
    if (check->is_shared) {
        session_catalog(session)->running_since_ns = 0;
        wake_sharers(session_catalog(session));
    }
    check->is_shared = false;
}

static void apply(struct catalog *catalog, const struct item *item, uint64_t stamp)
{
    struct catalog_entry *entry = item->entry;
    bool is_known = entry->version != 0 && entry->digest == item->digest;
    if (entry->checked > stamp)
        return;
    if (!is_known && item->facts == NULL) {
        entry->is_stale = true;
        catalog->generation = catalog_stamp();
        return;
    }
    if (!is_known || (entry->is_stale && item->facts != NULL))
        catalog_learn(catalog, entry, facts_view(item->facts));
    entry->digest = item->digest;
    entry->checked = stamp;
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
        take_failure(session);
    } else {
        check->failures = 0;
        for (size_t i = 0; i < item_count(check); i++)
            apply(catalog, &items_of(check)[i], check->stamp);
    }
    uint64_t pause_ns = size_min(IDLE_SHARE * (session_now(session) - check->started_ns), INTERVAL_MAX_NS);
    if (check->is_shared)
        catalog->next_check_ns =
            check->started_ns + (pause_ns > INTERVAL_MIN_NS ? pause_ns : INTERVAL_MIN_NS);
    check_release(session);
}

/* Versions are asked for ahead of facts, so a change between the two is found by the next check. */
static void start(struct session *session, const struct reach *own, bool is_shared)
{
    static const struct reply_handler VERSIONS = {.take = take_version};
    static const struct reply_handler FACTS = {.take = take_fact};
    struct check *check = &session->check;
    struct catalog *catalog = session_catalog(session);
    check->stamp = catalog_stamp();
    check->started_ns = session_now(session);
    check->is_shared = is_shared;
    struct buffer entries = {0};
    gather(check, own, &entries);
    if (is_shared) {
        catalog->running_since_ns = check->started_ns;
        catalog->next_check_ns = check->started_ns + INTERVAL_MIN_NS;
        LIST_EACH (link, &catalog->unverified)
            gather(check, CONTAINER_OF(link, struct reach, link), &entries);
    }

    work_begin(session, finish);
    work_isolate(session, check->failures == 0);
    for (const struct catalog_queries *queries = CATALOG_QUERIES; queries < CATALOG_QUERIES + CATALOG_USES;
         queries++) {
        size_t first = item_count(check);
        add_items(check, buffer_bytes(&entries), queries->use, true);
        size_t end_of_reads = item_count(check);
        add_items(check, buffer_bytes(&entries), queries->use, false);
        ask(session, queries->versions, &VERSIONS, first, item_count(check));
        ask(session, queries->facts, &FACTS, first, end_of_reads);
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
    return catalog->running_since_ns != 0 ? catalog->running_since_ns + SHARED_PATIENCE_NS
                                          : catalog->next_check_ns;
}
