#include "relay/responses.h"

#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/errors.h"
#include "relay/lifecycle.h"
#include "relay/listening.h"
#include "relay/rerun.h"
#include "relay/reuse.h"
#include "relay/routing.h"
#include "session/edits.h"
#include "session/resets.h"
#include "shared/senders.h"

static void count_transaction(struct assignment *assignment)
{
    struct herd_pool_counters *counters = &assignment->server->pool->entry->counters;
    struct process *process = assignment->relay->process;
    struct timing *timing = &assignment->timing;
    if (timing->has_run_query) {
        counters->transactions++;
        counters->standby_reads += assignment->is_for_reads;
        process->slot->transactions++;
        if (timing->transaction_since_ns != 0)
            histogram_add(&counters->transaction_time, process->loop.now_ns - timing->transaction_since_ns);
    }
    if (assignment->client != NULL)
        client_call_hook(assignment->client, timing->has_run_query ? HOOK_TRANSACTION : HOOK_NOTHING_RUN,
                         (struct bytes){0});
    timing->has_run_query = false;
    timing->transaction_since_ns =
        pipeline_is_empty(assignment_pipeline(assignment)) ? 0 : process->loop.now_ns;
    assignment->ended_transaction = true;
}

/* A client's message of this type has had its last reply. */
static void count_answer(struct assignment *assignment, char request)
{
    struct timing *timing = &assignment->timing;
    uint64_t now_ns = assignment->relay->process->loop.now_ns;
    if (request == 'Q' || request == 'E' || request == 'F') {
        histogram_add(&assignment->server->pool->entry->counters.query_time, now_ns - timing->busy_since_ns);
        timing->has_run_query = true;
    } else if (request != 'S') { /* whose batch may have had no Execute */
        return;
    }
    timing->busy_since_ns = now_ns;
    timing->timed_out_ns = 0;
}

bool response_may_send_ready(const struct assignment *assignment)
{
    return !resets_are_due(&assignment->session) && !session_is_busy(&assignment->session) &&
           !(assignment_is_between_transactions(assignment) && listening_is_behind(assignment));
}

void response_send_held_ready(struct assignment *assignment)
{
    struct client *client = assignment->client;
    client_report_parameters(client, assignment->server->session.state.reported);
    if (client->listener != NULL && assignment_is_between_transactions(assignment))
        client_deliver(client, SIZE_MAX);
    write_ready_for_query(&client->stream.out, assignment_pipeline(assignment)->status);
    assignment->ready_held = false;
}

static enum fate pass_ready_on(struct pass *pass)
{
    struct assignment *assignment = pass->assignment;
    struct client *client = assignment->client;
    const struct pipeline *pipeline = assignment_pipeline(assignment);
    if (pipeline->status == 'I')
        count_transaction(assignment);
    if (client == NULL)
        return DROP;
    if (client->reads.hidden_batches > 0) {
        pass_send_run(pass);
        client->reads.hidden_batches--;
        return DROP;
    }
    bool is_forbidden = pipeline->status != 'I' && client->session.tracked &&
                        client->pool->rules.settings.mode == HERD_MODE_STATEMENT &&
                        !assignment->began_before_statement_mode;
    if (assignment->muted || is_forbidden) {
        pass_send_run(pass);
        if (assignment->muted)
            client_close(client);
        else
            client_fail(client, "0A000", "Use transaction mode for this client.",
                        "transaction blocks are not allowed when pgherd's pool.mode is \"statement\"");
        return DROP;
    }
    assignment->began_before_statement_mode = pipeline->status != 'I';
    bool hears = client->listener != NULL && pipeline->status == 'I';
    if (pipeline_is_empty(pipeline) &&
        (resets_are_due(&assignment->session) ||
         (hears && !pipeline->batch_open && listening_is_behind(assignment)))) {
        assignment->ready_held = true;
        return DROP;
    }
    struct parameters *reported = assignment->server->session.state.reported;
    if (client->session.state.reported != reported && assignment->session.replay.has_succeeded) {
        pass_send_run(pass);
        client_report_parameters(client, reported);
    }
    if (hears && !assignment->session.channels.may_have_changed) {
        pass_send_run(pass);
        client_deliver(client, SIZE_MAX);
    }
    return FORWARD;
}

static enum fate take_notification(struct pass *pass, struct bytes body)
{
    struct assignment *assignment = pass->assignment;
    struct notification notification;
    if (!notification_read(&notification, body))
        return UNEXPECTED;
    if (!pass_has_recipient(assignment))
        return DROP;
    if (!assignment->used &&
        assignment->client->listener == NULL) { /* this client cannot have asked for it */
        assignment->server->must_close = true;
        return DROP;
    }
    const struct herd_lease *lease = &assignment->server->lease;
    notification.sender =
        notification.sender == lease->server_pid
            ? client_known_pid(assignment->client)
            : senders_find(assignment->relay->process->board, lease->pool.backend_id, notification.sender);
    if (!listening_take_notification(assignment, &notification))
        notification_write(pass_client_out(pass), &notification);
    return DROP;
}

/* Returns whether it is the client's to see. */
static bool take_tag(struct session *session, char request, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *tag = read_text(&reader);
    session_take_tag(session, tag);
    return request != 'Q' || !edits_are_in_force(session) || !edits_own_tag(session, tag);
}

static enum fate take_reply(struct pass *pass, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    struct pipeline *pipeline = assignment_pipeline(assignment);
    if (assignment->rerun.is_recording && rerun_take_reply(pass, frame))
        return assignment->lost ? DROP : pipeline_receive(pipeline, frame);
    const struct entry *entry = pipeline_first(pipeline);
    char request = entry != NULL && entry->audience == TO_CLIENT ? entry->request : '\0';
    uint32_t call = entry != NULL ? entry->call : 0;
    uint64_t answered = pipeline->answered;
    if (frame->type == '2')
        reuse_confirm(pass);
    enum fate fate = frame->type == 'E' ? errors_take(pass, frame) : pipeline_receive(pipeline, frame);
    if ((frame->type == 'C' || frame->type == 'Z') && fate == FORWARD &&
        writes_are_tracked(assignment->relay->writes))
        routing_note_answer(assignment);
    if (fate == FORWARD && frame->type == 'C' && !take_tag(&assignment->session, request, frame->body))
        fate = DROP;
    if (fate == FORWARD && frame->type != 'E' && (frame->type != 'Z' || pipeline->answered != answered))
        activity_take_reply(assignment, frame, &(struct entry){.request = request, .call = call});
    if (pipeline->answered != answered)
        count_answer(assignment, request);
    return fate == FORWARD && frame->type == 'Z' ? pass_ready_on(pass) : fate;
}

enum fate response_take(struct pass *pass, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    if (frame->type == 'A')
        return take_notification(pass, frame->body);
    if (frame->type == 'S') { /* the client hears of it with its next ReadyForQuery, as from PostgreSQL */
        if (!server_note_parameter(assignment->server, frame->body))
            return UNEXPECTED;
        listening_review_encoding(assignment);
        return DROP;
    }
    if (buffer_size(&assignment->listening.unconverted) > 0)
        listening_convert(assignment);
    if (frame->type == 'N' && pipeline_is_empty(assignment_pipeline(assignment)) && !assignment->used)
        return DROP;
    return take_reply(pass, frame);
}
