#include "session/probe.h"

#include "base/clock.h"
#include "base/log.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/adoption.h"
#include "session/work.h"
#include "state/setting.h"

enum {
    ATTEMPTS = 3,
    FOUND_TEMPORARY_SCHEMA = 256
};

/* All but the first are needed only now and then. */
enum stage {
    STAGE_READ,
    STAGE_TEMPORARY,
    STAGE_SOURCES,
    STAGE_RIGHTS,
    STAGE_DONE
};

/* In the order of enum herd_pin; each yields its bit. They call functions, since the views may be revoked. */
static const struct internal_query FIND_PIN[] = {
    {QUERY_PROBE, "SELECT 1 FROM pg_listening_channels() LIMIT 1"},
    {QUERY_PROBE + 1, "SELECT 256 WHERE pg_my_temp_schema() <> 0"},
    {QUERY_PROBE + 2,
     "SELECT 4 FROM pg_lock_status() WHERE locktype = 'advisory' AND pid = pg_backend_pid() LIMIT 1"},
    {QUERY_PROBE + 3, "SELECT 8 FROM pg_cursor() WHERE is_holdable LIMIT 1"},
    {QUERY_PROBE + 4, "SELECT 16 FROM pg_prepared_statement() WHERE from_sql LIMIT 1"},
};
static const struct internal_query FIND_SLOT = {
    QUERY_PROBE + 5,
    "SELECT 2 FROM pg_get_replication_slots() WHERE temporary AND active_pid = pg_backend_pid()"};
static const struct internal_query FIND_TEMPORARY = {
    QUERY_PROBE + 6, "SELECT 2 FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = "
                     "pg_my_temp_schema() LIMIT 1"};
static const struct internal_query SHOW_ALL = {QUERY_PROBE + 7, "SHOW ALL"};
static const struct internal_query LIST_UNSET = {
    QUERY_PROBE + 8, "SELECT name, '' FROM pg_show_all_settings() WHERE lower(name COLLATE \"C\") = ANY ($1)"
                     " AND source <> 'session'"};

static const struct internal_query SURVEY = {
    QUERY_PROBE + 9,
    "SELECT DISTINCT lower(name[1] COLLATE \"C\"), '' FROM pg_proc, regexp_matches(prosrc,"
    " $$(?:set_config\\s*\\(\\s*'+|\\mset\\s+(?:session\\s+)?)([a-z_][a-z0-9_]*(?:\\.[a-z0-9_]+)+)$$, 'gi')"
    " AS name WHERE oid >= 16384 LIMIT 1000"};
static const uint64_t SURVEY_INTERVAL_NS = 60 * SECOND;

static const struct bytes NONE = {0};

static void take_into(struct pipeline *pipeline, const struct frame *frame, struct buffer *pairs)
{
    if (frame->type == 'D' && !work_take_setting(frame, pairs))
        session_of(pipeline)->probe.found |= HERD_PIN_UNKNOWN;
}

static void take_pair(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    take_into(pipeline, frame, entry->subject);
}

/* The same rows come a second time after a RESET ALL, and those that differ are the client's. */
static void take_listed_default(struct pipeline *pipeline, const struct entry *entry,
                                const struct frame *frame)
{
    (void)entry;
    struct probe *probe = &session_of(pipeline)->probe;
    struct buffer row = {0};
    take_into(pipeline, frame, &row);
    struct parameter before = {.rest = reader_of(buffer_bytes(&probe->listing))};
    struct parameter after = {.rest = reader_of(buffer_bytes(&row))};
    if (parameter_next(&after) && parameter_next(&before)) {
        size_t size = buffer_size(&probe->listing) - before.rest.left;
        if (strcmp(before.name, after.name) != 0) {
            probe->found |= HERD_PIN_UNKNOWN;
        } else if (strcmp(before.value, after.value) != 0) {
            names_add(&probe->names, before.name);
            buffer_append(&probe->values, before.name, size);
            write_bytes(&probe->defaults, buffer_bytes(&row));
        }
        buffer_consume(&probe->listing, size);
    }
    buffer_release(&row);
}

static void take_found(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct reader bit = reader_of(read_value(&reader));
    if (frame->type == 'D')
        session_of(pipeline)->probe.found |= read_u32(&bit) & (SQL_MAY_PIN | FOUND_TEMPORARY_SCHEMA);
}

static const struct reply_handler FINDING = {.take = take_found};

static struct entry into(struct buffer *pairs)
{
    static const struct reply_handler PAIRS = {.take = take_pair};
    return (struct entry){.audience = INTERNAL, .handler = &PAIRS, .subject = pairs};
}

static void add_listed_names(struct buffer *names, const char *list)
{
    for (const char *end = NULL; (end = strchr(list, ',')) != NULL; list = end + 1) {
        char name[256];
        name_copy(name, size_min(sizeof name, (size_t)(end - list) + 1), list);
        names_add(names, name);
    }
}

/* Custom settings are listed nowhere, so after opaque code all names that have been met are tried. */
static void add_candidates(struct session *session, struct buffer *names)
{
    const struct herd_settings *settings = session_pool(session)->pools->process->settings;
    NAMES_EACH (each, &session_catalog(session)->settings)
        names_add(names, each.name);
    NAMES_EACH (each, &session->changes.literals) {
        if (each.name[0] > '9' && setting_is_custom(each.name))
            names_add(names, each.name);
    }
    if (session->probe.is_audit)
        add_listed_names(names, snapshot_text(settings, settings->testing.audit_settings));
}

static void add_reported_changes(const struct session *session, struct buffer *names)
{
    const struct parameters *reported = session->server->session.state.reported;
    if (reported == session->probe.reported)
        return;
    PARAMETERS_EACH (each, reported) {
        char name[HERD_NAME_SIZE];
        name_copy(name, sizeof name, each.name);
        for (char *letter = name; *letter != '\0'; letter++)
            *letter = (char)ascii_lower((uint8_t)*letter);
        if (!parameters_agree(session->probe.reported, name, each.value) && strcmp(name, "is_superuser") != 0)
            names_add(names, name);
    }
}

static bool tracks_settings(const struct session *session)
{
    return session->changes.has_run && session_pool(session)->rules.settings.track_settings != 0;
}

/* A name that the server does not let the login read makes it fail. The listing has the rest of the builtin.
 */
static void choose_names(struct session *session)
{
    const struct herd_settings *settings = session_pool(session)->pools->process->settings;
    const struct client_session *client = session->client;
    const struct changes *changes = &session->changes;
    struct probe *probe = &session->probe;
    NAMES_EACH (each, &changes->touched) {
        if (probe->failures == 0 || setting_is_custom(each.name))
            names_add(&probe->names, each.name);
    }
    NAMES_EACH (each, &changes->defined)
        names_add(&probe->names, each.name);
    add_reported_changes(session, &probe->names);
    PARAMETERS_EACH (each, client->state.settings) {
        bool differs = !parameters_agree(client->startup, each.name, each.value);
        if (probe->is_thorough || (differs && (changes->effects & SQL_RESETS_ALL)))
            names_add(&probe->names, each.name);
    }
    if (tracks_settings(session) && probe->failures < 2)
        add_listed_names(
            &probe->names,
            snapshot_text(settings, (herd_text)session_pool(session)->rules.settings.track_settings));
    if (probe->is_thorough && probe->failures < 2)
        add_candidates(session, &probe->names);
}

static bool may_have_identity(const struct session *session)
{
    bool may = session->probe.is_thorough;
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++)
        may |= names_include(&session->probe.names, IDENTITY[i]) ||
               parameters_get(session->server->session.state.settings, IDENTITY[i]) != NULL;
    return may;
}

/* The first value that comes for a name counts, so identity is read before it is dropped. The rest is read
 * with the rights of the login, which are those that a replay has. */
static void read_settings(struct session *session)
{
    static const struct reply_handler LISTED_DEFAULTS = {.take = take_listed_default};
    static const char identity[] = "session_authorization\0role";
    struct probe *probe = &session->probe;
    work_use_server_encoding(session);
    if (may_have_identity(session)) {
        names_add(&probe->names, IDENTITY[0]);
        names_add(&probe->names, IDENTITY[1]);
        work_read_settings(session, (struct bytes){(const uint8_t *)identity, sizeof identity},
                           into(&probe->values));
        work_drop_identity(session);
    }
    work_read_settings(session, buffer_bytes(&probe->names), into(&probe->values));
    if (probe->is_thorough)
        internal_run(&session->pipeline, &SHOW_ALL, NONE, into(&probe->listing));
    work_reset_all(session);
    work_read_settings(session, buffer_bytes(&probe->names), into(&probe->defaults));
    if (probe->is_thorough)
        work_run(session, &SHOW_ALL, NONE, &LISTED_DEFAULTS);
}

static void advance(struct session *session);

/* Returns false if there is nothing to ask. */
static bool ask(struct session *session)
{
    struct probe *probe = &session->probe;
    uint64_t effects = session->changes.effects;
    probe->is_thorough = changes_are_opaque(&session->changes) || probe->is_audit || probe->failures > 0 ||
                         (effects & (SQL_SETS_BUILTIN | SQL_UNREADABLE));
    effects |= effects & SQL_MAKES_SLOT ? SQL_MAKES_TEMPORARY : 0;
    effects |= effects & SQL_RELEASES ? session->client->pins : 0;
    probe->pins_asked =
        (changes_are_opaque(&session->changes) || probe->is_audit ? SQL_MAY_PIN : effects) & SQL_MAY_PIN;
    choose_names(session);
    if (buffer_size(&probe->names) == 0 && probe->pins_asked == 0 && !probe->is_thorough)
        return false;

    work_begin(session, advance);
    if (buffer_size(&probe->names) > 0 || probe->is_thorough) {
        work_enclose(session);
        read_settings(session);
        if (probe->pins_asked != 0)
            work_use_own_path(session);
    } else {
        work_isolate(session, true);
    }
    for (size_t i = 0; i < COUNT_OF(FIND_PIN); i++) {
        if (probe->pins_asked & 1U << i)
            work_run(session, &FIND_PIN[i], NONE, &FINDING);
    }
    bool may_have_slot = (effects & SQL_MAKES_SLOT) || (session->server->session.residue & RESIDUE_LASTING);
    if (may_have_slot && (probe->pins_asked & HERD_PIN_TEMPORARY))
        work_run(session, &FIND_SLOT, NONE, &FINDING);
    work_end(session);
    session_pool(session)->entry->counters.probes++;
    return true;
}

static void ask_sources(struct session *session)
{
    struct buffer array = {0};
    NAMES_EACH (each, &session->probe.doubts)
        internal_array_add(&array, each.name);
    buffer_release(&session->probe.listing);
    work_enclose(session);
    work_use_own_path(session);
    internal_run(&session->pipeline, &LIST_UNSET, buffer_bytes(&array), into(&session->probe.listing));
    buffer_release(&array);
}

static void ask_rights(struct session *session)
{
    work_enclose(session);
    work_drop_identity(session);
    NAMES_EACH (each, &session->probe.restricted) {
        struct buffer sql = {0};
        setting_write_rights_test(&sql, each.name);
        internal_run_once(&session->pipeline, buffer_bytes(&sql), (struct entry){.audience = INTERNAL});
        buffer_release(&sql);
    }
}

/* Returns false if the stage is not needed. */
static bool ask_further(struct session *session, enum stage stage)
{
    const struct probe *probe = &session->probe;
    if (stage == STAGE_TEMPORARY
            ? !(probe->found & FOUND_TEMPORARY_SCHEMA)
            : buffer_size(stage == STAGE_SOURCES ? &probe->doubts : &probe->restricted) == 0)
        return false;
    work_begin(session, advance);
    if (stage == STAGE_TEMPORARY) {
        work_isolate(session, true);
        work_run(session, &FIND_TEMPORARY, NONE, &FINDING);
    } else if (stage == STAGE_SOURCES) {
        ask_sources(session);
    } else {
        ask_rights(session);
    }
    work_end(session);
    return true;
}

void probe_release(struct session *session)
{
    struct probe *probe = &session->probe;
    buffer_release(&probe->names);
    buffer_release(&probe->values);
    buffer_release(&probe->defaults);
    buffer_release(&probe->listing);
    buffer_release(&probe->doubts);
    buffer_release(&probe->restricted);
    probe->found = 0;
    probe->stage = STAGE_READ;
}

static uint8_t find_pins(const struct session *session)
{
    const struct probe *probe = &session->probe;
    uint64_t effects = session->changes.effects;
    uint8_t pins =
        (uint8_t)((session->client->pins & ~(probe->pins_asked | HERD_PIN_SETTINGS)) | probe->found);
    /* A transaction that closes its dblink again needs no pin. */
    if ((effects & (SQL_UNREADABLE | SQL_TAINTS)) || (effects & (SQL_LINKS | SQL_UNLINKS)) == SQL_LINKS)
        pins |= HERD_PIN_UNKNOWN;
    if (session_pool(session)->rules.settings.session_state == HERD_STATE_PIN &&
        client_session_has_changed_settings(session->client))
        pins |= HERD_PIN_SETTINGS;
    return pins;
}

static void conclude(struct session *session)
{
    struct probe *probe = &session->probe;
    struct changes *changes = &session->changes;
    struct server_session *server = &session->server->session;
    if (probe->found & FOUND_TEMPORARY_SCHEMA)
        adoption_mark(session, MARK_TEMPORARY_TABLE);
    if (changes->effects & SQL_UNREADABLE_LOCAL)
        adoption_mark(session, MARK_UNKNOWN_SETTING);
    if ((changes->effects & (SQL_UNREADABLE | SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT)) ||
        (probe->found & HERD_PIN_UNKNOWN))
        server->residue |= RESIDUE_LASTING;
    if (changes_are_opaque(changes)) {
        server->residue |= RESIDUE_UNKNOWN;
        session->channels.may_have_notified = true;
        changes->effects |= SQL_ADVANCES_SEQUENCE | SQL_UNNAMED_SEQUENCE;
    }
    if (changes->effects & SQL_OPAQUE) {
        probe->leaves_doubt = true;
        probe->doubted_ns = pool_now(session_pool(session));
    }
    probe->pins = find_pins(session);
    if (session->client->tracked) {
        /* Channels pin only if they cannot be shared, which is not found out here. */
        bool listens = (probe->pins & HERD_PIN_LISTEN) || session->channels.are_on_server;
        session->channels.may_have_changed |= listens && (probe->pins_asked & HERD_PIN_LISTEN);
        if (session_pool(session)->rules.settings.session_state != HERD_STATE_PIN)
            probe->pins &= (uint8_t)(session->client->pins | ~HERD_PIN_LISTEN);
        session->client->pins = probe->pins;
    }
    probe->has_audit_result = probe->is_audit;
    probe->is_audit = false;
    probe->failures = 0;
    parameters_assign(&probe->reported, server->state.reported);
    probe_release(session);
    changes_clear_settings(changes);
    /* Stored code that is not settled yet may have used them. */
    if (session->reach.count == 0)
        buffer_release(&changes->literals);
    session->hides_context &= session->reach.count > 0;
}

static void pin_for_failure(struct session *session, const char *what)
{
    /* The server's words may quote a setting's value. */
    bool has_words = session_pool(session)->pools->process->settings->log_statement_values;
    LOG_INFO("a client of database \"%s\" is pinned, since pgherd could not %s: %s%s",
             session_pool(session)->key.database, what, has_words ? "" : "SQLSTATE ",
             report_field(buffer_bytes(&session->pipeline.error), has_words ? 'M' : 'C'));
    session->probe.found |= HERD_PIN_UNKNOWN;
}

static void advance(struct session *session)
{
    struct probe *probe = &session->probe;
    bool has_failed = pipeline_has_failed(&session->pipeline);
    /* A cancel from outside may hit it, and opaque code may have deallocated it. */
    bool is_mishap =
        strcmp(work_sqlstate(session), "57014") == 0 || strcmp(work_sqlstate(session), "26000") == 0;
    if (has_failed && (probe->stage == STAGE_READ || is_mishap) && ++probe->failures < ATTEMPTS) {
        probe_release(session);
        ask(session);
        return;
    }
    if (has_failed && probe->stage != STAGE_SOURCES)
        pin_for_failure(session,
                        probe->stage == STAGE_RIGHTS ? "carry a setting" : "read its session's state");
    else if (probe->stage == STAGE_READ)
        adoption_take_settings(session);
    else if (probe->stage == STAGE_SOURCES)
        adoption_drop_unset(session);
    while (++probe->stage < STAGE_DONE) {
        if (ask_further(session, probe->stage))
            return;
    }
    conclude(session);
}

bool probe_is_due(const struct session *session)
{
    return changes_need_probe(&session->changes, session->client) || session->probe.is_audit ||
           tracks_settings(session) ||
           (session->changes.has_run && session->probe.reported != session->server->session.state.reported);
}

static void take_surveyed(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct buffer pair = {0};
    if (frame->type == 'D' && work_take_setting(frame, &pair))
        catalog_remember_setting(session_catalog(session_of(pipeline)), (const char *)buffer_data(&pair));
    buffer_release(&pair);
}

static void finish_survey(struct session *session)
{
    session_catalog(session)->next_survey_ns = session_now(session) + SURVEY_INTERVAL_NS;
}

/* Opaque code can call any function, so the custom settings that any of them makes are candidates. */
static void survey_functions(struct session *session)
{
    static const struct reply_handler NAMES = {.take = take_surveyed};
    work_begin(session, finish_survey);
    work_isolate(session, true);
    work_run(session, &SURVEY, NONE, &NAMES);
    work_end(session);
}

bool probe_settle(struct session *session)
{
    if (!probe_is_due(session)) {
        changes_clear_settings(&session->changes);
        return true;
    }
    if (changes_are_opaque(&session->changes) && session->client->tracked &&
        session_now(session) >= session_catalog(session)->next_survey_ns) {
        survey_functions(session);
        return false;
    }
    if (ask(session))
        return false;
    conclude(session);
    return true;
}
