#include "relay/errors.h"

#include <stdio.h>
#include <stdlib.h>

#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/keeping.h"
#include "relay/lifecycle.h"
#include "relay/reuse.h"
#include "relay/riding.h"
#include "session/edits.h"
#include "session/prepare.h"
#include "session/replay.h"

static enum fate take_fatal(struct assignment *assignment)
{
    /* The server sends all that it has ahead of an error, so it has not come to the client's batch. */
    if (replay_is_unconfirmed(&assignment->session))
        riding_take_back(assignment);
    assignment->lost = true;
    assignment->told_of_loss = assignment->client != NULL && !keeping_is_expendable(assignment);
    return assignment->told_of_loss ? FORWARD : DROP;
}

struct replacements {
    struct statement_name server_name;
    char position[sizeof "4294967295"];
};

static struct report_changes changes_to_error(struct assignment *assignment, const struct entry *entry,
                                              struct bytes body, struct replacements *room)
{
    struct session *session = &assignment->session;
    const char *sqlstate = report_field(body, 'C');
    struct report_changes changes = {.new_text = prepare_client_name(entry, &room->server_name)};
    if (changes.new_text != NULL) {
        changes.old_text = room->server_name.text;
        /* Opaque code has deallocated it, and perhaps others. */
        if (strcmp(sqlstate, "26000") == 0 && strstr(report_field(body, 'M'), changes.old_text) != NULL)
            statement_cache_distrust(&assignment->server->session.statements);
    }
    uint32_t position = (uint32_t)strtoul(report_field(body, 'P'), NULL, 10);
    if (position != 0 && edits_are_in_force(session) &&
        (entry->request == 'Q' || entry->audience == HIDDEN)) {
        (void)snprintf(room->position, sizeof room->position, "%u", edits_position(session, position));
        changes.position = room->position;
    }
    if (assignment->timing.timed_out_ns != 0 && strcmp(sqlstate, "57014") == 0)
        changes.hint = "pgherd cancelled it at pool.query_timeout.";
    const char *routine = report_field(body, 'R');
    const struct sequence_values *values = &session->client->sequences;
    if (strcmp(sqlstate, "55000") == 0 &&
        (strcmp(routine, "lastval") == 0 || strncmp(routine, "currval", 7) == 0) &&
        (values->has_lost || sequence_values_are_carried(values))) {
        assignment->server->pool->reads_sequences = true;
        assignment->server->pool->code_reads_sequences |= sequence_values_are_carried(values);
        changes.hint = "The value is on another server connection, and pgherd could not bring it here. Use "
                       "RETURNING, read it in the same transaction, or turn on pool.hold_after_write.";
    }
    return changes;
}

static enum fate pass_error_on(struct pass *pass, const struct entry *entry, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    assignment->server->pool->entry->counters.errors++;
    activity_take_reply(assignment, frame, entry);
    session_take_error(&assignment->session);
    if (!pass_has_recipient(assignment))
        return DROP;
    if (buffer_size(&assignment->substitute) > 0) {
        write_bytes(pass_client_out(pass), buffer_bytes(&assignment->substitute));
        buffer_release(&assignment->substitute);
        return DROP;
    }
    struct replacements room;
    struct report_changes changes = changes_to_error(assignment, entry, frame->body, &room);
    if ((changes.old_text == NULL && changes.hint == NULL && changes.position == NULL) ||
        frame->body.size < frame->body_size)
        return FORWARD;
    report_rewrite(pass_client_out(pass), frame->body, changes);
    return DROP;
}

/* Reading on a standby can leave a client where only a new connection helps it. */
static void end_if_stranded(struct pass *pass, struct bytes error)
{
    struct client *client = pass->assignment->client;
    const struct entry *entry = pipeline_first(assignment_pipeline(pass->assignment));
    if (client == NULL || entry == NULL || entry->audience == INTERNAL)
        return;
    if (client->reads.hidden_batches > 0) {
        pass_send_run(pass);
        client_fail(client, "08006", NULL,
                    "pgherd could not take a transaction from a standby to the primary: %s",
                    report_field(error, 'M'));
    } else if (client->session.pins != 0 && assignment_is_on_standby(pass->assignment) &&
               strcmp(report_field(error, 'C'), "25006") == 0) {
        pass_send_run(pass);
        client_fail(client, "25006", "Connect again.",
                    "a read-only transaction has pinned this connection to a standby: %s",
                    report_field(error, 'M'));
    }
}

enum fate errors_take(struct pass *pass, const struct frame *frame)
{
    struct assignment *assignment = pass->assignment;
    struct pipeline *pipeline = assignment_pipeline(assignment);
    end_if_stranded(pass, frame->body);
    if (pipeline_is_empty(pipeline) || report_is_fatal(frame->body))
        return take_fatal(assignment);
    if (replay_is_unconfirmed(&assignment->session))
        riding_take_back(assignment);
    else if (assignment->reused_size > 0)
        reuse_take_error(pass, frame->body);
    const struct entry *entry = pipeline_first(pipeline);
    enum fate fate = entry->audience != INTERNAL ? pass_error_on(pass, entry, frame) : DROP;
    pipeline_receive(pipeline, frame);
    return fate;
}
