#include "session/watch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "protocol/writer.h"

enum {
    WATCHED_MAX_BYTES = 1024 * 1024 /* of SQL */
};

/* Preparing it is slow, so a server takes a longer list only this often. */
static const uint64_t RENEW_NS = SECOND;

/* It misses a change to a column's domain. */
static const uint64_t TRUSTED_NS = SECOND;

static void take_proof(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct proof *proof = entry->subject;
    if (frame->type != 'D')
        return;
    uint64_t digest = hash_bytes(frame->body.data, frame->body.size, 0);
    proof->has_held = digest == proof->digest;
    if (!proof->has_held)
        *proof = (struct proof){.digest = digest,
                                .quiet_since = session_of(pipeline)->check.stamp,
                                .sure_since = catalog_stamp()};
}

static void ask(struct session *session, const struct internal_query *query, struct proof *proof)
{
    static const struct reply_handler PROOF = {.take = take_proof};
    internal_run(&session->pipeline, query, (struct bytes){0},
                 (struct entry){.audience = INTERNAL, .handler = &PROOF, .subject = proof});
}

void watch_snapshot(struct session *session)
{
    /* A standby's does not list the transactions that are under way, so it proves nothing if there are any.
     */
    static const struct internal_query SNAPSHOT = {
        QUERY_SNAPSHOT,
        "SELECT s, CASE WHEN pg_catalog.pg_is_in_recovery() AND pg_catalog.txid_snapshot_xmin(s)"
        " OPERATOR(pg_catalog.<) pg_catalog.txid_snapshot_xmax(s) THEN pg_catalog.clock_timestamp() END"
        " FROM pg_catalog.txid_current_snapshot() AS s"};
    ask(session, &SNAPSHOT, &session_catalog(session)->snapshot);
}

void watch_relations(struct session *session)
{
    struct catalog *catalog = session_catalog(session);
    struct server_session *server = &session->server->session;
    bool is_behind =
        server->watch.list < catalog->watched_from ||
        (server->watch.list < catalog->watched_until && session_now(session) >= server->watch.renew_ns);
    struct buffer sql = {0};
    if (is_behind || !(server->internal_queries & UINT64_C(1) << QUERY_WATCH)) {
        server->internal_queries &= ~(UINT64_C(1) << QUERY_WATCH);
        server->watch.list = catalog->watched_until;
        server->watch.renew_ns = session_now(session) + RENEW_NS;
        write_bytes(&sql,
                    bytes_of_text("SELECT 'now'::timestamptz, CASE WHEN false THEN ARRAY[NULL::regclass"));
        write_bytes(&sql, buffer_bytes(&catalog->watched));
        write_text(&sql, "] END");
    }
    ask(session, &(struct internal_query){QUERY_WATCH, (const char *)buffer_data(&sql)},
        &server->watch.proof);
    buffer_release(&sql);
}

bool watch_covers(const struct session *session, const struct catalog_entry *entry)
{
    const struct relation_watch *watch = &session->server->session.watch;
    return entry->watched_in >= session_catalog(session)->watched_from && entry->watched_in <= watch->list &&
           watch->proof.digest != 0 && proof_covers(&watch->proof, entry->fully_checked) &&
           session_now(session) < entry->fully_checked_ns + TRUSTED_NS;
}

void watch_add(struct catalog *catalog, struct catalog_entry *entry, struct bytes relations)
{
    if (buffer_size(&catalog->watched) > WATCHED_MAX_BYTES) {
        buffer_release(&catalog->watched);
        catalog->watched_from = catalog_stamp();
    }
    for (struct reader reader = reader_of(relations); reader.left > 0;) {
        char item[sizeof ",'4294967295'::regclass"];
        (void)snprintf(item, sizeof item, ",'%" PRIu32 "'::regclass", read_u32(&reader));
        write_bytes(&catalog->watched, bytes_of_text(item));
    }
    entry->watched_in = catalog->watched_until = catalog_stamp();
}
