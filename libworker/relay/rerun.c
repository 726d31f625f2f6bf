#include "relay/rerun.h"

#include "base/clock.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/keeping.h"
#include "session/work.h"

enum {
    RECORD_MAX_BYTES = 1024 * 1024
};

/* After a standby has refused what the client does, as it does a role's default of SERIALIZABLE. */
static const uint64_t STAY_ON_PRIMARY_NS = SECOND;

void rerun_begin(struct assignment *assignment)
{
    struct rerun *rerun = &assignment->rerun;
    rerun_give_up(assignment);
    rerun->is_recording = !keeping_is_needed(assignment);
    prepared_assign(&rerun->unnamed, assignment->client->session.statements.unnamed);
}

void rerun_give_up(struct assignment *assignment)
{
    struct rerun *rerun = &assignment->rerun;
    if (assignment->client != NULL && buffer_size(&rerun->held) > 0)
        stream_write(&assignment->client->stream, buffer_bytes(&rerun->held));
    rerun_release(rerun);
}

/* One that has been promoted may have written, and a cancel must not miss its statement. */
bool rerun_is_possible(const struct assignment *assignment)
{
    return assignment->rerun.is_recording && assignment->client != NULL && assignment->client->passing == 0 &&
           assignment_is_on_standby(assignment) && assignment->cancel == NULL &&
           assignment->timing.timed_out_ns == 0 && buffer_size(&assignment->substitute) == 0 &&
           !parameters_agree(assignment->server->session.state.reported, "in_hot_standby", "off");
}

/* They will be made again. */
static void forget_statements(struct client *client, const struct rerun *rerun)
{
    struct statements *statements = &client->session.statements;
    NAMES_EACH (each, &rerun->parsed)
        statements_remove(statements,
                          statements_find(statements, each.name, client_session_dialect(&client->session)));
    prepared_assign(&statements->unnamed, rerun->unnamed);
}

void rerun_on_primary(struct assignment *assignment, enum herd_primary_reason reason)
{
    struct client *client = assignment->client;
    struct rerun *rerun = &assignment->rerun;
    forget_statements(client, rerun);
    client->pool->entry->counters.bytes_from_clients -= buffer_size(&rerun->input);
    write_bytes(&rerun->input, buffer_bytes(&client->stream.in));
    buffer_release(&client->stream.in);
    client->stream.in = rerun->input;
    rerun->input = (struct buffer){0};
    client->reads.hidden_batches = rerun->answered_batches;
    activity_take_back(client);
    client_clear_pending(client);
    client->pending->route = (struct route){.is_judged = true, .reason = (uint8_t)reason, .is_leaving = true};
    rerun_release(rerun);

    buffer_release(&assignment->riding.input);
    assignment->riding = (struct riding){0};
    assignment->timing.has_run_query = false;
    assignment->timing.transaction_since_ns = 0;
    pipeline_disown(assignment_pipeline(assignment));
    if (!assignment->lost)
        work_roll_back(&assignment->session);
    assignment_wake(assignment);
    client_wake(client);
}

/* Conflicts with recovery and a server's end; what a standby refuses; and objects that it may not have yet.
 */
static bool may_be_standbys_doing(const char *sqlstate)
{
    static const char *const prefixes[] = {"40", "57P01", "57P02", "57P04", "08006",
                                           "0A", "25006", "55000", "42",    "3F"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (text_starts_with(sqlstate, prefixes[i]))
            return true;
    }
    return false;
}

/* A server that crashes, or is stopped at once, says so in a mere warning. */
static bool is_last_word(const struct frame *frame)
{
    if (frame->type == 'N')
        return text_starts_with(report_field(frame->body, 'C'), "57P");
    return frame->type == 'E' && report_is_fatal(frame->body);
}

static bool take_error(struct pass *pass, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    const char *sqlstate = report_field(frame->body, 'C');
    bool is_fatal = is_last_word(frame);
    if (!rerun_is_possible(assignment) || !may_be_standbys_doing(sqlstate) ||
        (is_fatal && session_may_have_state(&assignment->session)))
        return false;
    if (text_starts_with(sqlstate, "0A") &&
        !bytes_equal(bytes_of_text(report_field(frame->body, 'R')), bytes_of_text("RevalidateCachedQuery")))
        client_stay_on_primary(assignment->client, client_now(assignment->client) + STAY_ON_PRIMARY_NS);
    assignment->lost |= is_fatal;
    rerun_on_primary(assignment, HERD_PRIMARY_STANDBY_FAILED);
    buffer_consume(pass->in, pass->run);
    pass->run = 0;
    return true;
}

/* A transaction that has only been opened can still be opened again. */
static bool end_batch(struct pass *pass, struct bytes status)
{
    struct rerun *rerun = &pass->assignment->rerun;
    if (rerun->has_worked || !bytes_equal(status, bytes_of_text("T")) ||
        buffer_size(&rerun->input) > RECORD_MAX_BYTES || rerun->answered_batches == UINT16_MAX)
        return false;
    if (buffer_size(&rerun->held) > 0)
        stream_write(&pass->assignment->client->stream, buffer_bytes(&rerun->held));
    buffer_release(&rerun->held);
    rerun->holds = false;
    rerun->answered_batches++;
    return true;
}

bool rerun_take_reply(struct pass *pass, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    struct rerun *rerun = &assignment->rerun;
    const struct entry *entry = pipeline_first(assignment_pipeline(assignment));
    bool is_clients = entry == NULL || entry->audience != INTERNAL;
    bool goes_on = assignment->client != NULL;
    if ((frame->type == 'E' && is_clients) || is_last_word(frame)) {
        if (take_error(pass, frame))
            return true;
        goes_on = false;
    } else if (frame->type == 'Z' && is_clients) {
        goes_on = goes_on && end_batch(pass, frame->body);
    } else if (is_clients) {
        goes_on &= frame->type != 'N' && frame->body.size == frame->body_size &&
                   buffer_size(&rerun->held) + pass->run <= RERUN_HELD_MAX_BYTES;
    }
    if (!goes_on)
        rerun_give_up(assignment);
    return false;
}
