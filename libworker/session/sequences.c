#include "session/sequences.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/check.h"
#include "session/work.h"
#include "sql/keyword.h"

enum {
    ATTEMPTS = 3
};

static const uint64_t ADVANCES_ANY = SQL_OPAQUE | CATALOG_UNREAD | SQL_UNNAMED_SEQUENCE;

/* To ask for a value that is not there is an error, which only PL/pgSQL can keep out of the server's log. */
static const char BLOCK_HEAD[] = "DO $$DECLARE s pg_catalog.oid; BEGIN FOREACH s IN ARRAY '{0";
static const char BLOCK_TAIL[] =
    "}'::pg_catalog.oid[] LOOP BEGIN IF s OPERATOR(pg_catalog.=) 0::pg_catalog.oid"
    " THEN RAISE INFO '0 %', pg_catalog.lastval(); ELSE RAISE INFO '% %', s, pg_catalog.currval(s); END IF;"
    " EXCEPTION WHEN object_not_in_prerequisite_state THEN WHEN OTHERS THEN RAISE INFO '%', s; END; END "
    "LOOP; END$$";

static void take_value(struct session *session, uint32_t sequence, int64_t value)
{
    sequence_values_put(&session->client->sequences, sequence, value);
}

static void take_notice(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    const char *text = frame->type == 'N' && strcmp(report_field(frame->body, 'V'), "INFO") == 0
                           ? report_field(frame->body, 'M')
                           : "";
    char *rest = NULL;
    uint32_t sequence = (uint32_t)strtoul(text, &rest, 10);
    if (rest != text && *rest == '\0') /* it is locked, gone or not the client's to read */
        sequence_values_forget(&session_of(pipeline)->client->sequences, sequence);
    else if (rest != text)
        take_value(session_of(pipeline), sequence, strtoll(rest, NULL, 10));
}

static void take_row(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct reader cell = reader_of(read_value(&reader));
    int64_t value = (int64_t)read_u64(&cell);
    if (frame->type == 'D' && !cell.failed)
        take_value(session_of(pipeline), entry->tag, value);
}

static void ask_by_block(struct session *session, struct bytes sequences)
{
    static const struct internal_query NO_WAITING = {QUERY_LOCK_TIMEOUT, "SET LOCAL lock_timeout = 5"};
    static const struct reply_handler NOTICES = {.take = take_notice};
    struct buffer sql = {0};
    write_bytes(&sql, bytes_of_text(BLOCK_HEAD));
    for (struct reader reader = reader_of(sequences); reader.left > 0;) {
        char number[sizeof ",4294967295"];
        (void)snprintf(number, sizeof number, ",%" PRIu32, read_u32(&reader));
        write_bytes(&sql, bytes_of_text(number));
    }
    write_bytes(&sql, bytes_of_text(BLOCK_TAIL));
    session->may_have_others_libraries = true;
    work_enclose(session);
    work_run(session, &NO_WAITING, (struct bytes){0}, NULL);
    internal_run_once(&session->pipeline, buffer_bytes(&sql),
                      (struct entry){.audience = INTERNAL, .handler = &NOTICES});
    work_end(session);
    buffer_release(&sql);
}

/* Each in a transaction of its own, since any may fail. */
static void ask_one_by_one(struct session *session, struct bytes sequences)
{
    static const struct internal_query LASTVAL = {QUERY_LASTVAL, "SELECT pg_catalog.lastval()"};
    static const struct internal_query CURRVAL = {QUERY_CURRVAL,
                                                  "SELECT pg_catalog.currval($1::pg_catalog.oid)"};
    static const struct reply_handler ROWS = {.take = take_row};
    struct entry entry = {.audience = INTERNAL, .handler = &ROWS, .tag = SEQUENCE_LAST};
    internal_run(&session->pipeline, &LASTVAL, (struct bytes){0}, entry);
    for (struct reader reader = reader_of(sequences); reader.left > 0;) {
        struct bytes oid = {reader.next, sizeof(uint32_t)};
        entry.tag = read_u32(&reader);
        pipeline_sync(&session->pipeline, INTERNAL);
        internal_run(&session->pipeline, &CURRVAL, oid, entry);
    }
    work_end(session);
}

static void finish(struct session *session)
{
    struct sequences *sequences = &session->sequences;
    struct pool *pool = session_pool(session);
    const char *sqlstate = work_sqlstate(session);
    bool is_mishap = strcmp(sqlstate, "57014") == 0 || strcmp(sqlstate, "26000") == 0;
    if (sqlstate[0] != '\0' && (is_mishap || sequences->uses_block) && ++sequences->failures < ATTEMPTS) {
        pool->lacks_plpgsql |= !is_mishap;
        return;
    }
    if (sequences->failures == ATTEMPTS) /* an error is better than a value that may be an old one */
        sequence_values_lose_all(&session->client->sequences);
    sequences->failures = 0;
    sequences->read_at = session->statements;
    if (sequences->is_settling)
        changes_clear_sequences(&session->changes);
}

static void ask(struct session *session, bool is_settling)
{
    const struct sequence_values *known = &session->client->sequences;
    struct buffer sequences = {0};
    if (is_settling)
        write_bytes(&sequences, buffer_bytes(&session->changes.sequences));
    bool asks_known =
        !is_settling || (session->changes.effects & SQL_UNNAMED_SEQUENCE) || buffer_size(&sequences) == 0;
    for (uint32_t i = 0; i < known->count && asks_known; i++) {
        if (known->items[i].sequence != SEQUENCE_LAST)
            write_u32(&sequences, known->items[i].sequence);
    }
    session->sequences.is_settling = is_settling;
    session->sequences.uses_block = !session_pool(session)->lacks_plpgsql;
    work_begin(session, finish);
    if (session->sequences.uses_block)
        ask_by_block(session, buffer_bytes(&sequences));
    else
        ask_one_by_one(session, buffer_bytes(&sequences));
    buffer_release(&sequences);
}

/* To discard a cached sequence's value wastes the rest of its range. */
static bool is_worth_following(struct session *session)
{
    struct pool *pool = session_pool(session);
    return pool->reads_sequences || (!pool->has_cached_sequences && pool_can_afford_sequence_work(pool));
}

void sequences_meet_server(struct session *session)
{
    struct server_session *server = &session->server->session;
    bool may_wait = session->client->tracked &&
                    (server->residue & (RESIDUE_SEQUENCES | RESIDUE_UNKNOWN)) == RESIDUE_SEQUENCES;
    session->sequences.server_has_others = may_wait && !is_worth_following(session);
    if (session->sequences.server_has_others)
        session->replay.residue &= (uint8_t)~RESIDUE_SEQUENCES;
}

static void finish_discarding(struct session *session)
{
    session->sequences.server_has_others =
        pipeline_has_failed(&session->pipeline) || session->pipeline.skipping;
    session->is_broken |= pipeline_has_failed(&session->pipeline);
}

bool sequences_could_see_others(const struct session *session, const struct request *request)
{
    return session->sequences.server_has_others &&
           (request->reached & (SQL_READS_SEQUENCE | SQL_OPAQUE | CATALOG_UNREAD));
}

bool sequences_hide_others(struct session *session, const struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    session_pool(session)->reads_sequences |= (request->reached & SQL_READS_SEQUENCE) != 0;
    if (!sequences_could_see_others(session, request))
        return true;
    if (!pipeline_await(pipeline))
        return false;
    if (pipeline->status == 'E' && request->type != 'Q')
        return true; /* it will fail, or else it ends the transaction */
    if (pipeline->status == 'E') {
        report_write(&session->refusal, "ERROR", "25P02", NULL,
                     "current transaction is aborted, commands ignored until end of transaction block");
        return false;
    }
    session->client->sequences.has_lost |= session->sequences.may_have_advanced_at > 0;
    work_begin(session, finish_discarding);
    work_run(session, &WORK_DISCARD_SEQUENCES, (struct bytes){0}, NULL);
    work_end(session);
    return false;
}

bool sequences_settle(struct session *session)
{
    if (!(session->changes.effects & SQL_ADVANCES_SEQUENCE)) {
        changes_clear_sequences(&session->changes);
        return true;
    }
    session->server->session.residue |= RESIDUE_SEQUENCES;
    if (session->sequences.server_has_others || !is_worth_following(session)) {
        sequence_values_lose_all(&session->client->sequences);
        changes_clear_sequences(&session->changes);
        return true;
    }
    if (buffer_size(&session->changes.sequences) == 0)
        session->changes.effects |= SQL_UNNAMED_SEQUENCE;
    ask(session, true);
    return false;
}

static bool needs_values(const struct session *session, const struct request *request)
{
    return (request->effects.bits & SQL_READS_SEQUENCE) &&
           sequence_values_are_carried(&session->client->sequences);
}

static bool is_up_to_date(const struct session *session)
{
    return session->sequences.read_at >= session->sequences.may_have_advanced_at;
}

bool sequences_admit(struct session *session, const struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    if (!needs_values(session, request) || pipeline->batch_open)
        return true;
    if (!pipeline_await(pipeline))
        return false;
    if (pipeline->status == 'E')
        return true;
    if (!is_up_to_date(session) && (pipeline->status == 'I' || !session_pool(session)->lacks_plpgsql)) {
        ask(session, false);
        return false;
    }
    /* What it advances itself must be known as of now. Mostly it names only the function that it asks with.
     */
    bool names_more = false;
    FINDINGS_EACH (each, request->effects.mentions)
        names_more |=
            each.kind != SQL_USE_READ && sql_word_find(bytes_of_text(each.name)).keyword == KEYWORD_NONE;
    return check_look_up(session, request, names_more);
}

static bool may_advance(const struct reach *reach, uint32_t sequence)
{
    for (uint32_t i = 0; i < reach->count; i++) {
        for (struct reader reader = reader_of(reach->items[i].entry->facts.sequences); reader.left > 0;) {
            if (read_u32(&reader) == sequence)
                return true;
        }
    }
    return false;
}

static bool may_advance_any(const struct reach *reach, uint64_t effects)
{
    for (uint32_t i = 0; i < reach->count; i++)
        effects |= reach->items[i].entry->facts.effects.bits;
    return (effects & ADVANCES_ANY) != 0;
}

/* An overload of lastval() is not worth an error while the catalog is unread. */
static uint64_t effects_of_others(const struct reach *own)
{
    uint64_t effects = 0;
    for (uint32_t i = 0; i < own->count; i++) {
        const struct catalog_entry *entry = own->items[i].entry;
        bool is_builtin = entry->use == CATALOG_USE_EXPRESSIONS ||
                          sql_word_find(bytes_of_text(entry->name)).builtin != NULL;
        effects |= is_builtin && entry->version == 0 ? 0 : entry->facts.effects.bits;
    }
    return effects;
}

struct sequence_values sequences_for(struct session *session, const struct request *request)
{
    const struct sequence_values *known = &session->client->sequences;
    struct sequence_values values = {0};
    if (!needs_values(session, request))
        return values;
    /* In the middle of a batch the server cannot be asked, so what has run there is judged by the catalog. */
    bool has_run = !is_up_to_date(session);
    bool has_advanced = session->sequences.seen_to_advance_at > session->sequences.read_at;
    struct reach own = {0};
    reach_add(&own, session_catalog(session), request->effects);
    bool is_unknown = ((effects_of_others(&own) | (request->reached & ~CATALOG_UNREAD)) & ADVANCES_ANY) ||
                      (has_run && may_advance_any(&session->reach, session->changes.effects));
    for (uint32_t i = 0; i < known->count && !is_unknown; i++) {
        uint32_t sequence = known->items[i].sequence;
        bool may_be_new =
            sequence == SEQUENCE_LAST
                ? has_advanced || (request->reached & SQL_ADVANCES_SEQUENCE)
                : may_advance(&own, sequence) || (has_run && may_advance(&session->reach, sequence));
        if (!known->items[i].on_server && !may_be_new)
            sequence_values_put(&values, sequence, known->items[i].value);
    }
    reach_release(&own);
    return values;
}

void sequences_note(struct session *session, const struct request *request)
{
    struct sequences *sequences = &session->sequences;
    bool by_code = (request->reached & ~request->effects.bits & SQL_READS_SEQUENCE) != 0;
    if (by_code && !session->transaction.may_have_advanced && !(request->reached & SQL_ADVANCES_SEQUENCE))
        session_pool(session)->code_reads_sequences = true;
    session->transaction.may_have_advanced |= (request->reached & (SQL_ADVANCES_SEQUENCE | SQL_OPAQUE)) != 0;
    session_pool(session)->has_cached_sequences |= (request->reached & CATALOG_CACHED_SEQUENCE) != 0;
    if (request->reached & (SQL_ADVANCES_SEQUENCE | ADVANCES_ANY))
        sequences->seen_to_advance_at = session->statements;
    if (request->effects.mentions.size > 0 || (request->reached & (SQL_ADVANCES_SEQUENCE | SQL_OPAQUE)))
        sequences->may_have_advanced_at = session->statements;
}
