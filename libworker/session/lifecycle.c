#include "session/lifecycle.h"

#include "pool/opening.h"
#include "protocol/report.h"
#include "session/channels.h"
#include "session/check.h"
#include "session/edits.h"
#include "session/fit.h"
#include "session/naming.h"
#include "session/pids.h"
#include "session/prepare.h"
#include "session/probe.h"
#include "session/reads.h"
#include "session/replay.h"
#include "session/resets.h"
#include "session/sequences.h"
#include "session/work.h"
#include "state/setting.h"

static void meet_server(struct session *session)
{
    struct server *server = session->server;
    pipeline_begin(&session->pipeline, &server->stream.out, &server->session.internal_queries);
    replay_release(session);
    session->replay = (struct replay){
        .is_due = true, .residue = server->session.residue & (RESIDUE_SEQUENCES | RESIDUE_UNKNOWN)};
    session->may_have_others_libraries = (server->session.residue & RESIDUE_USED) != 0;
    sequences_meet_server(session);
}

void session_begin(struct session *session, struct client_session *client, struct server *server)
{
    *session =
        (struct session){.pipeline = {.ring = session->pipeline.ring, .capacity = session->pipeline.capacity},
                         .client = client,
                         .server = server,
                         .reach = session->reach,
                         .statements = 1,
                         .probe.reported = parameters_hold(client->state.reported)};
    if (server->pool->rules.settings.reads != HERD_READS_PRIMARY)
        reads_adopt_server_parameters(&session->probe.reported, server->session.state.reported);
    meet_server(session);
}

/* What a client in session mode has done is asked about only when it leaves, and cannot be told to another
 * worker. That one closes its server in the end. */
bool session_is_ready_to_move(const struct session *session)
{
    return !session->client->tracked ||
           (session_is_settled(session) && !session->sequences.server_has_others);
}

void session_resume(struct session *session, bool has_written)
{
    session->has_written = has_written;
    session->replay.residue = 0;
    session->sequences.server_has_others = false;
    session->replay.has_succeeded = true;
    session->replay.is_due = session->client->tracked;
    session->preparing.has_own_unnamed = true;
    if (!session->client->tracked)
        session->server->session.residue |= RESIDUE_LASTING;
    session->probe.leaves_doubt = (session->server->session.residue & RESIDUE_UNKNOWN) != 0;
    parameters_assign(&session->probe.reported, session->server->session.state.reported);
    session->sequences.may_have_advanced_at = session->sequences.seen_to_advance_at = session->statements;
}

void session_end(struct session *session)
{
    pipeline_end(&session->pipeline);
    reach_clear(&session->reach);
    check_release(session);
    changes_clear(&session->changes);
    replay_release(session);
    probe_release(session);
    prepare_release(session);
    naming_release(session);
    resets_release(session);
    edits_release(session);
    parameters_drop(session->probe.reported);
    buffer_release(&session->transaction.opening);
    buffer_release(&session->refusal);
    buffer_release(&session->channels.listed);
}

void session_reopen(struct session *session, struct bytes parameters)
{
    pipeline_end(&session->pipeline);
    naming_release(session);
    session->must_reopen = false;
    session->channels.are_on_server = false;
    session->must_restart = buffer_size(&session->transaction.opening) > 0;
    session->probe.leaves_doubt = false;
    sequence_values_leave_server(&session->client->sequences);
    opening_reopen(session->server, parameters);
    meet_server(session);
}

/* A statement of the protocol, unlike one of SQL, may be any command. Of one of SQL nothing is known. */
static struct effects effects_of_executed(const struct session *session, const char *name)
{
    const struct prepared *executed = session->client->tracked ? session_statement(session, name) : NULL;
    return executed != NULL ? executed->statement->effects : (struct effects){.bits = SQL_OPAQUE};
}

uint64_t session_reached_by(struct session *session, struct effects effects)
{
    struct catalog *catalog = session_catalog(session);
    uint64_t reached = effects.bits | catalog_reached_by(catalog, effects);
    FINDINGS_EACH (each, effects.names) {
        if (each.kind != SQL_NAME_EXECUTE)
            continue;
        struct effects executed = effects_of_executed(session, each.name);
        reached |= executed.bits | catalog_reached_by(catalog, executed);
    }
    return reached;
}

static bool runs_statement(const struct request *request)
{
    return request->type == 'Q' || request->type == 'B' || request->type == 'F';
}

static bool admit_by_fit(struct session *session, struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    bool needs_unused = fit_needs_unused(session, request);
    if ((!needs_unused && !fit_has_foreign_marks(session)) || pipeline->status == 'E')
        return true;
    bool has_worked = session->transaction.has_worked;
    if (has_worked && !pipeline->batch_open && !pipeline_await(pipeline))
        return false;
    if (has_worked)
        return true;
    if (pipeline_is_at_rest(pipeline)) {
        if (!session_settle(session, SETTLE_ALL))
            return false;
        if (request->effects.mentions.size > 0 && request->effects.names.size == 0 &&
            !check_look_up(session, request, true))
            return false;
        request->reached = session_reached_by(session, request->effects);
    }
    if (session_is_pinned(session) || (needs_unused && session_keep_reason(session) == KEEP_LASTING))
        return true;
    if (!runs_statement(request) && session->client->tracked)
        return true;
    if (!needs_unused && !fit_rules_out(session, request))
        return true;
    if (pipeline_await(pipeline))
        session_reopen(session, (struct bytes){0});
    return false;
}

/* In a transaction that began without them, only a statement that replaces them may run. */
static bool admit_despite_refused(struct session *session, const struct request *request)
{
    if (session->client->refused == NULL || pipeline_is_at_rest(&session->pipeline) ||
        !runs_statement(request) || replay_is_unconfirmed(session) ||
        replay_is_mended_by(session, request->effects))
        return true;
    if (pipeline_await(&session->pipeline))
        report_write(&session->refusal, "ERROR", "55000", "SET or RESET it in a transaction of its own.",
                     "pgherd could not give this session's %s to a server connection",
                     session->client->refused->text);
    return false;
}

static bool admit_by_replay(struct session *session, const struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    if (replay_is_unconfirmed(session))
        return true;
    if (!pipeline->batch_open && !pipeline_await(pipeline))
        return false;
    if (pipeline_is_at_rest(pipeline))
        return replay_send(session, request);
    session->is_broken |=
        !session->replay.has_succeeded; /* nothing may run under another client's settings */
    return !session->is_broken;
}

bool session_admit(struct session *session, struct request *request)
{
    struct pipeline *pipeline = &session->pipeline;
    uint64_t bits = request->effects.bits;
    request->reached = session_reached_by(session, request->effects);
    if (request->progress->has_names) /* the last step, which settling again would undo */
        return true;
    if ((request->reached & CATALOG_UNREAD) && pipeline_is_at_rest(pipeline) &&
        !check_look_up(session, request, false))
        return false;
    if (!admit_by_fit(session, request) || !admit_despite_refused(session, request))
        return false;
    /* Afterwards, what it has ended could not be told from what is new. */
    if ((bits & SQL_DISCARDS_ALL) && session->client->tracked && !pipeline->batch_open &&
        (!pipeline_await(pipeline) || (pipeline->status == 'I' && !session_settle(session, SETTLE_ALL))))
        return false;

    bool needs_names = (request->effects.names.size > 0 || (request->reached & SQL_LISTS_STATEMENTS)) &&
                       naming_is_needed(request);
    request->may_ride &= !needs_names && !(bits & (SQL_READS_SEQUENCE | SQL_DISCARDS_ALL)) &&
                         session->client->refused == NULL && !sequences_could_see_others(session, request);
    if (session->replay.is_due && !admit_by_replay(session, request))
        return false;
    if (!sequences_hide_others(session, request))
        return false;
    if (bits & SQL_READS_SEQUENCE) {
        if (!sequences_admit(session, request))
            return false;
        request->reached = session_reached_by(session, request->effects);
    }
    return !needs_names || naming_admit(session, request);
}

static void note_parse_context(struct session *session, struct effects effects, struct bytes bind_rest)
{
    struct transaction *transaction = &session->transaction;
    FINDINGS_EACH (each, effects.names) {
        bool is_bound = each.kind == SQL_NAME_SET_PARAMETER || each.kind == SQL_NAME_LOCAL_PARAMETER;
        struct bound_name bound;
        if (is_bound)
            bound = changes_bound_name(&each, bind_rest, session_dialect(session));
        const char *name = is_bound ? bound.text : each.name;
        if (each.kind > SQL_NAME_LOCAL_PARAMETER || (name[0] != '\0' && !setting_bears_on_parsing(name)))
            continue;
        transaction->hides_context = true;
        session->hides_context |= each.kind == SQL_NAME_SET || each.kind == SQL_NAME_RESET || is_bound;
        transaction->changes_dialect |=
            strcmp(name, "standard_conforming_strings") == 0 || strcmp(name, "client_encoding") == 0;
    }
}

static void note_effects(struct session *session, struct effects effects, struct bytes bind_rest)
{
    reach_add(&session->reach, session_catalog(session), effects);
    /* Temporary tables are not read from the catalog, so their triggers may have done anything. */
    if ((effects.bits & SQL_RELEASES) && (session->client->pins & HERD_PIN_TEMPORARY))
        session->changes.effects |= SQL_OPAQUE;
    if (effects_are_plain(effects))
        return;
    changes_take_statement(&session->changes, session->client, effects, bind_rest);
    note_parse_context(session, effects, bind_rest);
    if (effects.bits & SQL_NEEDS_DATABASE)
        mailbox_post(session_pool(session)->pools->keeper, HERD_LEASE_EVICT, (struct bytes){0});
}

static void note_beyond_text(struct session *session, const struct request *request)
{
    const uint64_t hiding = SQL_OPAQUE | CATALOG_UNREAD | CATALOG_AFFECTS_PARSING | SQL_UNREADABLE_LOCAL |
                            SQL_UNREADABLE | SQL_RESETS_ALL | SQL_DISCARDS_ALL | SQL_SETS_BUILTIN;
    uint64_t reached = request->reached;
    session->transaction.hides_context |= (reached & hiding) != 0;
    session->hides_context |= (reached & (CATALOG_AFFECTS_PARSING | SQL_UNREADABLE | SQL_SETS_BUILTIN)) != 0;
    session->has_written |= (reached & (SQL_ADVANCES_SEQUENCE | SQL_OPAQUE)) != 0;
    if ((reached & (SQL_OPAQUE | CATALOG_UNREAD | CATALOG_SETS | SQL_SETS_BUILTIN)) ||
        effects_name(request->effects, SQL_NAME_SET) ||
        effects_name(request->effects, SQL_NAME_SET_PARAMETER)) {
        changes_take_literals(&session->changes, request->sql);
        changes_take_bound_literals(&session->changes, request->bind_rest);
    }
}

void session_note(struct session *session, const struct request *request, bool resets_are_followed)
{
    if (!session->transaction.has_begun)
        session->has_written = false;
    session->transaction.has_begun = true;
    session->transaction.reached |= request->reached;
    session->reached |= request->reached;
    session->statements++;
    session->changes.has_run = true;
    session->reach.needs_check_after = UINT64_MAX;
    session->server->session.residue |= RESIDUE_USED;
    fit_note(session, request);
    if ((request->reached & SQL_HIDDEN_RESET) && (request->reached & SQL_RESETS_ALL))
        buffer_release(&session->changes.chosen); /* what has been set so far may not stand */
    note_effects(session, request->effects, request->bind_rest);
    sequences_note(session, request);
    if ((request->reached & ~SQL_DESCRIPTIVE) == 0 && request->effects.names.size == 0)
        return;
    note_beyond_text(session, request);
    pids_note(session, request);
    channels_note(session, request);
    resets_note(session, request, resets_are_followed);
    naming_note(session, request->effects, request->reached, request->type != 'B');
    FINDINGS_EACH (each, request->effects.names) {
        if (each.kind != SQL_NAME_EXECUTE)
            continue;
        struct request executed = {.effects = effects_of_executed(session, each.name)};
        note_effects(session, executed.effects, (struct bytes){0});
        resets_note(session, &executed, false);
        naming_note(session, executed.effects, 0, false);
    }
}

void session_note_parse(struct session *session, const struct statement *statement)
{
    /* No ReadyForQuery has told yet how the server reads text now, so the lexer may have missed anything. */
    if (session->transaction.changes_dialect && session->pipeline.batch_open &&
        ((statement->effects.bits & SQL_NOT_ASCII) ||
         memchr(statement->sql.data, '\\', statement->sql.size) != NULL))
        changes_take_statement(&session->changes, session->client,
                               (struct effects){.bits = SQL_UNREADABLE | SQL_OPAQUE}, (struct bytes){0});
}

void session_follow_execute(struct session *session, const char *portal)
{
    resets_follow_execute(session, portal);
    session->is_holding |= session->naming.holds_after_execute || session->resets.has_run;
}

/* Before its first replay a server has another client's settings, which no probe may take for this one's. */
void session_take_back(struct session *session)
{
    if (!session->replay.has_succeeded && !session->must_restart) {
        changes_clear(&session->changes);
        reach_clear(&session->reach);
        session->reached = 0;
    }
    session->channels.may_have_changed &= session->channels.are_on_server;
    if (!session->must_restart) {
        buffer_release(&session->transaction.opening);
        session->transaction = (struct transaction){0};
    }
    resets_release(session);
    edits_release(session);
}

void session_hold_if_needed(struct session *session)
{
    session->is_holding |= session->naming.holds_after_execute || session->transaction.changes_dialect ||
                           channels_hold_batches(session) || session->resets.is_hidden ||
                           session->resets.is_provisional || edits_are_in_force(session) ||
                           session->client->refused != NULL;
}

void session_take_tag(struct session *session, const char *tag)
{
    if (tag[0] == 'S')
        return;
    if (text_starts_with(tag, "INSERT") || text_starts_with(tag, "UPDATE") ||
        text_starts_with(tag, "MERGE") || text_starts_with(tag, "COPY"))
        session->has_written = true;
    else if (strcmp(tag, "ROLLBACK") == 0)
        session->changes.rolled_back = true;
    else if (strcmp(tag, "DEALLOCATE") == 0)
        naming_take_deallocate(session);
    if (tag[0] != 'D')
        return;
    bool discards_all = strcmp(tag, "DISCARD ALL") == 0;
    if (discards_all || strcmp(tag, "DEALLOCATE ALL") == 0)
        naming_take_deallocate_all(session);
    if (discards_all || strcmp(tag, "DISCARD SEQUENCES") == 0)
        sequence_values_clear(&session->client->sequences);
    if (discards_all)
        resets_take_discard(session);
}

void session_take_error(struct session *session)
{
    session->changes.erred = true;
    naming_take_error(session);
}

static void come_to_rest(struct session *session)
{
    const struct herd_settings *settings = session_pool(session)->pools->process->settings;
    session->probe.is_audit |= settings->testing.audit && session->transaction.has_begun;
    buffer_release(&session->transaction.opening);
    session->transaction = (struct transaction){0};
    check_note_rest(session);
}

bool session_advance(struct session *session)
{
    struct pipeline *pipeline = &session->pipeline;
    while (session->work.finish != NULL && pipeline_is_empty(pipeline) && !session->is_broken)
        work_advance(session);
    if (session->must_reopen)
        session_reopen(session, (struct bytes){0});
    if (!pipeline_is_empty(pipeline) || session->is_broken || session->server->is_reopening ||
        !stream_is_open(&session->server->stream) || pipeline_resolve_strays(pipeline))
        return false;
    if (session->must_restart) {
        session->is_broken = buffer_size(&session->refusal) > 0;
        session->must_restart = session->is_broken || !replay_send(session, NULL);
        if (!session->must_restart)
            fit_restart(session);
        return false;
    }
    edits_release(session);
    if (pipeline_is_between_transactions(pipeline))
        come_to_rest(session);
    if (!resets_advance(session))
        return false;
    /* The client's next statement must not be taken for one that belongs to the last. */
    if (pipeline_is_between_transactions(pipeline) && !session_settle(session, SETTLE_URGENT))
        return false;
    session->is_holding = false;
    return true;
}

/* In session mode, only a later reset of a start-up setting depends on what is known. */
static bool is_urgent(const struct session *session)
{
    bool matters = session->client->tracked;
    NAMES_EACH (each, &session->changes.touched)
        matters |= parameters_get(session->client->startup, each.name) != NULL;
    return session->changes.is_urgent && matters;
}

bool session_settle(struct session *session, enum settling settling)
{
    if (settling == SETTLE_URGENT && session->naming.is_ahead)
        return true;
    if (!naming_settle(session))
        return false;
    if (settling == SETTLE_URGENT && !session->probe.is_audit)
        return !is_urgent(session) || probe_settle(session);
    if (!check_settle(session) || !probe_settle(session))
        return false;
    session->hides_context = false;
    session->reached = 0;
    buffer_release(&session->changes.literals);
    return settling == SETTLE_URGENT || sequences_settle(session);
}

bool session_may_have_state(const struct session *session)
{
    const uint64_t lasting = SQL_MAY_PIN | SQL_UNREADABLE | SQL_TAINTS | SQL_LINKS | SQL_OPAQUE |
                             SQL_RESETS_ALL | SQL_SETS_BUILTIN | SQL_HIDDEN_RESET | CATALOG_SETS |
                             CATALOG_UNREAD;
    bool by_code = session->reach.count > 0 && (session->reached & lasting);
    return by_code || session->channels.may_have_changed ||
           changes_need_probe(&session->changes, session->client);
}

bool session_is_settled(const struct session *session)
{
    return session->reach.count == 0 && !probe_is_due(session) && naming_is_settled(session) &&
           !(session->changes.effects & SQL_ADVANCES_SEQUENCE);
}

uint64_t session_next_check_ns(const struct session *session)
{
    return check_due_ns(session);
}

enum keep_reason session_keep_reason(const struct session *session)
{
    uint8_t residue = session->server->session.residue & (uint8_t)~session->replay.residue;
    if (residue & RESIDUE_LASTING)
        return KEEP_LASTING;
    if (session->probe.leaves_doubt)
        return KEEP_UNKNOWN;
    if ((residue & RESIDUE_SEQUENCES) &&
        (!session->sequences.server_has_others || session->sequences.seen_to_advance_at > 0))
        return KEEP_SEQUENCES;
    PARAMETERS_EACH (each, session->replay.is_due ? NULL : session->client->state.settings) {
        if (setting_names_object(each.name))
            return KEEP_SETTINGS;
    }
    return KEEP_NONE;
}
