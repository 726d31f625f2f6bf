#include "session/lookups.h"

#include "protocol/writer.h"
#include "session/lookup_queries.h"
#include "session/work.h"

#define LOOKUP_PREFIX STATEMENT_NAME_PREFIX "lookup_"
#define GUARD_PREFIX STATEMENT_NAME_PREFIX "guards_"

/* A connection's statements go by the numbers of their slots, so none is left behind when it moves to a
 * worker that knows nothing of them. */
struct slot_name {
    char text[sizeof LOOKUP_PREFIX "00"];
};

static struct slot_name numbered(struct slot_name name, size_t number)
{
    name.text[sizeof name.text - 3] = (char)('0' + number / 10);
    name.text[sizeof name.text - 2] = (char)('0' + number % 10);
    return name;
}

static struct slot_name lookup_name(size_t number)
{
    return numbered((struct slot_name){LOOKUP_PREFIX}, number);
}

static struct slot_name guard_name(size_t number)
{
    return numbered((struct slot_name){GUARD_PREFIX}, number);
}

static size_t slot_number(const struct session *session)
{
    return (size_t)(session->lookups.slot - session->server->session.lookups.slots);
}

static void enter(struct lookup_slot *slot, enum lookup_stage stage)
{
    slot->stage = (uint8_t)stage;
    slot->uses = 0;
}

/* The guard's row, or the proof's. */
struct reading {
    uint64_t time;
    uint32_t id;
};

static struct reading reading_of(const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct reader time = reader_of(read_value(&reader));
    struct reader id = reader_of(read_value(&reader));
    struct reading reading = {read_u64(&time), 0};
    reading.id = time.failed ? 0 : read_u32(&id);
    return reading;
}

static void send_guard(struct session *session, struct entry entry)
{
    const struct lookup_slot *slot = session->lookups.slot;
    struct pipeline *pipeline = &session->pipeline;
    struct buffer *out = pipeline->out;
    pipeline_expect(pipeline, (struct entry){.request = 'B', .audience = entry.audience});
    size_t mark = message_begin(out, 'B');
    write_text(out, INTERNAL_PREFIX);
    write_text(out, guard_name(slot_number(session)).text);
    write_u32(out, 0x00010001); /* all parameters are binary */
    write_u16(out, 2);
    const uint32_t ids[] = {slot->table, slot->index};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        write_u32(out, ids[i] != 0 ? sizeof ids[i] : UINT32_MAX);
        if (ids[i] != 0)
            write_u32(out, ids[i]);
    }
    write_u32(out, 0x00010001); /* and all results */
    message_end(out, mark);

    entry.request = 'E';
    pipeline_expect(pipeline, entry);
    write_header(out, 'E', sizeof INTERNAL_PREFIX + sizeof(uint32_t));
    write_text(out, INTERNAL_PREFIX);
    write_u32(out, 0);
}

static void take_first_reading(struct pipeline *pipeline, const struct entry *entry,
                               const struct frame *frame)
{
    (void)entry;
    struct lookup_slot *slot = session_of(pipeline)->lookups.slot;
    if (frame->type != 'D')
        return;
    struct reading reading = reading_of(frame);
    slot->analysed_at = reading.time;
    slot->table = reading.id;
}

/* If the server's clock stood still, as under a tool for tests, the guard would notice nothing. */
static void take_proof(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct lookup_slot *slot = session_of(pipeline)->lookups.slot;
    if (frame->type == 'D' && reading_of(frame).time != slot->analysed_at)
        slot->index = reading_of(frame).id;
}

static void finish_step(struct session *session)
{
    struct lookup_slot *slot = session->lookups.slot;
    bool is_first = slot->stage == LOOKUP_COUNTING;
    if (pipeline_has_failed(&session->pipeline) || (is_first ? slot->table : slot->index) == 0)
        lookup_slot_demote(slot);
    else
        enter(slot, is_first ? LOOKUP_GUARDED : LOOKUP_PROVED);
}

static void prepare_guard(struct session *session, const struct sql_lookup *lookup)
{
    static const struct reply_handler READING = {.take = take_first_reading};
    struct lookup_slot *slot = session->lookups.slot;
    struct slot_name name = guard_name(slot_number(session));
    struct entry entry = {.audience = INTERNAL};
    struct buffer sql = {0};
    slot->table = slot->index = 0;
    slot->guarded = catalog_stamp();
    lookup_write_guard(&sql, lookup);
    internal_close(&session->pipeline, name.text, entry);
    internal_parse(&session->pipeline, name.text, buffer_bytes(&sql), no_types(), entry);
    entry.handler = &READING;
    send_guard(session, entry);
    buffer_release(&sql);
}

/* Each step is a transaction of its own, since 'now' shows only what has happened in a later one. */
static enum lookup_choice take_step(struct session *session)
{
    static const struct reply_handler PROVING = {.take = take_proof};
    struct lookup_slot *slot = session->lookups.slot;
    struct sql_lookup lookup;
    struct buffer claim = {0};
    bool is_possible = sql_lookup_read(&lookup, slot->statement->sql, session_dialect(session)) &&
                       lookup_write_claim(&claim, &lookup, slot->table, slot->statement->types);
    if (is_possible) {
        work_begin(session, finish_step);
        work_enclose(session);
        if (slot->stage == LOOKUP_COUNTING) {
            prepare_guard(session, &lookup);
        } else {
            work_use_own_path(session);
            work_run(session, &LOOKUP_PROOF, buffer_bytes(&claim), &PROVING);
        }
        work_end(session);
    } else {
        lookup_slot_demote(slot);
    }
    buffer_release(&lookup.columns);
    buffer_release(&claim);
    return is_possible ? LOOKUP_WAITS : LOOKUP_AS_SENT;
}

static bool is_lookup(const struct session *session, struct statement *statement)
{
    const uint64_t allowed = SQL_EVALUATES | SQL_DOES_WORK | SQL_HAS_NULL;
    if (!statement->shared || (statement->effects.bits & ~allowed))
        return false;
    if (statement->form == FORM_UNREAD) {
        struct sql_lookup lookup;
        statement->form =
            sql_lookup_read(&lookup, statement->sql, session_dialect(session)) ? FORM_LOOKUP : FORM_OTHER;
        buffer_release(&lookup.columns);
    }
    return statement->form == FORM_LOOKUP;
}

enum lookup_choice lookups_choose(struct session *session, struct statement *statement)
{
    struct server_session *server = &session->server->session;
    if (!is_lookup(session, statement))
        return LOOKUP_AS_SENT;
    if (!(server->internal_queries & UINT64_C(1) << QUERY_LOOKUPS))
        lookup_cache_clear(&server->lookups);
    server->internal_queries |= UINT64_C(1) << QUERY_LOOKUPS;
    const struct parameters *settings = server->state.settings;
    struct lookup_slot *slot =
        lookup_cache_find(&server->lookups, statement, settings != NULL ? settings->planning : 0);
    session->lookups.slot = slot;
    if (slot == NULL)
        return LOOKUP_AS_SENT;
    if (slot->stage != LOOKUP_COUNTING && slot->guarded < session_catalog(session)->lookups_doubted)
        enter(slot, LOOKUP_COUNTING);
    slot->uses += slot->uses < UINT32_MAX;
    if (slot->stage >= LOOKUP_PROVED)
        return LOOKUP_FROM_CACHE;
    return slot->stage == LOOKUP_COUNTING && slot->uses <= slot->patience ? LOOKUP_AS_SENT
                                                                          : take_step(session);
}

/* A notice would have been another after the client's own Parse. */
static void take_reply(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct lookups *lookups = &session_of(pipeline)->lookups;
    if (frame->type == 'D')
        lookups->is_unchanged = reading_of(frame).time == lookups->slot->analysed_at;
    lookups->has_notice |= frame->type == 'N';
}

static void give_verdict(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    (void)entry;
    struct lookups *lookups = &session_of(pipeline)->lookups;
    if (outcome != SUCCEEDED)
        return;
    lookups->verdict = lookups->is_unchanged && !lookups->has_notice ? VERDICT_VALID : VERDICT_STALE;
    if (lookups->verdict == VERDICT_VALID)
        lookups->slot->stage = LOOKUP_PREPARED;
    else
        lookup_slot_demote(lookups->slot);
}

void lookups_bind(struct session *session, struct bytes portal, struct bytes bind_rest)
{
    static const struct reply_handler BINDING = {.take = take_reply};
    static const struct reply_handler GUARDING = {.take = take_reply, .end = give_verdict};
    struct pipeline *pipeline = &session->pipeline;
    struct lookup_slot *slot = session->lookups.slot;
    struct slot_name name = lookup_name(slot_number(session));
    struct entry entry = {.request = 'B', .audience = HIDDEN, .handler = &BINDING};
    session->lookups = (struct lookups){.slot = slot};
    if (slot->stage != LOOKUP_PREPARED) {
        internal_close(pipeline, name.text, entry);
        internal_parse(pipeline, name.text, slot->statement->sql, slot->statement->types, entry);
    }
    pipeline_expect(pipeline, entry);
    write_header(pipeline->out, 'B', portal.size + sizeof name.text + bind_rest.size);
    write_bytes(pipeline->out, portal);
    write_text(pipeline->out, name.text);
    write_bytes(pipeline->out, bind_rest);
    send_guard(session, (struct entry){.audience = HIDDEN, .handler = &GUARDING});
}

void lookups_take_error(struct session *session, const char *sqlstate)
{
    lookup_slot_demote(session->lookups.slot);
    /* A change of schema would have every connection of the pool log the same error. */
    if (strncmp(sqlstate, "42", 2) == 0 || strcmp(sqlstate, "0A000") == 0 || strcmp(sqlstate, "26000") == 0)
        session_catalog(session)->lookups_doubted = catalog_stamp();
}

uint32_t lookups_table_position(const struct session *session, const struct statement *statement)
{
    struct sql_lookup lookup;
    bool is_read = sql_lookup_read(&lookup, statement->sql, session_dialect(session));
    buffer_release(&lookup.columns);
    return is_read ? lookup.table_position : 0;
}

void lookups_close_all(struct session *session, enum audience audience)
{
    struct entry entry = {.audience = (uint8_t)audience};
    for (size_t number = 0; number < LOOKUP_SLOTS; number++) {
        internal_close(&session->pipeline, lookup_name(number).text, entry);
        internal_close(&session->pipeline, guard_name(number).text, entry);
    }
}
