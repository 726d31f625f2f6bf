#include "relay/activity.h"

#include "activity/incidents.h"
#include "base/clock.h"
#include "base/log.h"
#include "credentials/policy.h"
#include "protocol/report.h"

static void note_message(struct client *client, const struct frame *frame)
{
    struct caller caller = client_caller(client);
    if (client->relay->process->settings->track_statements)
        calls_take_request(&caller, frame);
}

void activity_take_request(struct client *client, const struct frame *frame)
{
    if (!client->pending->is_noted)
        note_message(client, frame);
    client->pending->is_noted = true;
    if (client->assignment != NULL)
        assignment_pipeline(client->assignment)->call = client->calls.serial;
}

void activity_take_batch(struct client *client, struct bytes messages)
{
    struct reader input = reader_of(messages);
    struct frame frame;
    while (frame_peek((struct bytes){input.next, input.left}, &frame) == FRAME_WHOLE) {
        if (frame.type != 'P') /* which was at the front */
            note_message(client, &frame);
        read_bytes(&input, frame_size(&frame));
    }
}

void activity_take_back(struct client *client)
{
    struct caller caller = client_caller(client);
    calls_take_back(&caller);
}

void activity_take_refusal(struct client *client)
{
    struct caller caller = client_caller(client);
    if (client->assignment == NULL && client->pending->waited)
        calls_note_wait(&caller, client_now(client) - client->waiter.since_ns);
    calls_refuse(&caller);
}

void activity_take_reply(struct assignment *assignment, const struct frame *frame, const struct entry *entry)
{
    char type = frame->type;
    if (type != 'C' && type != 'Z' && type != 'E' && type != 's' && type != 'I' && type != '1' && type != '2')
        return;
    /* Batches that are being run again were counted when the client had their replies. */
    if (assignment->client == NULL || assignment->client->reads.hidden_batches > 0)
        return;
    struct caller caller = client_caller(assignment->client);
    calls_take_reply(&caller, frame,
                     (struct answered){entry->call, entry->request, assignment->timing.busy_since_ns});
    if (type == 'Z' && assignment_pipeline(assignment)->status == 'I')
        calls_end_transaction(&caller);
}

void activity_pause(struct assignment *assignment)
{
    if (assignment->client == NULL || assignment->rerun.is_recording) /* its replies may yet be taken back */
        return;
    struct caller caller = client_caller(assignment->client);
    calls_pause(&caller);
}

void activity_report(struct client *client, enum herd_incident_kind kind, const char *message)
{
    const struct row *shown = client->calls.shown;
    incident_report(incident_of_client(kind, &client->pool->key, client->entry),
                    shown != NULL ? rows_text(&client->relay->rows, shown) : "", "%s", message);
}

void activity_report_refusal(struct client *client, enum herd_incident_kind kind)
{
    struct reader error = reader_of(buffer_bytes(&client->pending->refusal));
    read_bytes(&error, FRAME_HEADER_SIZE);
    activity_report(client, kind, report_field(read_rest(&error), 'M'));
}

static void log_connection(const struct client *client, const char *what)
{
    const struct herd_client_entry *entry = client->entry;
    if (!client->relay->process->settings->log_connections)
        return;
    /* No site's allowance applies, since the operator has asked for every one. */
    log_write(&(struct log_site){0}, HERD_LOG_INFO,
              "client %llu %s after %.3f s: database \"%s\", user \"%s\", application \"%s\", from %s port "
              "%u%s",
              (unsigned long long)entry->id, what, clock_seconds(client_now(client) - entry->connected_ns),
              client->pool->key.database, client_user(client), entry->application_name,
              peer_text(&entry->peer).text, entry->peer.port, entry->tls ? ", with TLS" : "");
}

void activity_log_login(const struct client *client)
{
    log_connection(client, "connected");
}

void activity_log_logout(const struct client *client)
{
    if (client->started)
        log_connection(client, "disconnected");
}

void activity_save(struct client *client, struct last_statement *last)
{
    struct row *shown = client->calls.shown;
    last->since_ns = client->entry->query_since_ns;
    name_copy(last->text, sizeof last->text,
              shown != NULL ? rows_text(&client->relay->rows, row_masked(shown)) : "");
}

void activity_restore(struct client *client, const struct last_statement *last)
{
    struct caller caller = client_caller(client);
    struct bytes text = {(const uint8_t *)last->text, strnlen(last->text, sizeof last->text)};
    if (text.size > 0)
        calls_show_text(&caller, text, last->since_ns);
}

void activity_forget(struct client *client)
{
    struct caller caller = client_caller(client);
    const struct assignment *assignment = client->assignment;
    if (client->waiter.kind != WAIT_NONE && assignment == NULL)
        activity_take_refusal(client);
    bool is_running = assignment != NULL && assignment->session.pipeline.for_client > 0;
    calls_release(&caller, is_running ? assignment->timing.busy_since_ns : 0);
}

void activity_configure(struct relay *relay)
{
    rows_configure(&relay->rows);
    incidents_flush(); /* none with values may follow the news that they are off */
    if (relay->process->settings->track_statements)
        return;
    LIST_EACH (link, &relay->clients) {
        struct caller caller = client_caller(CONTAINER_OF(link, struct client, link));
        calls_release(&caller, 0);
    }
}

void activity_flush(struct relay *relay)
{
    rows_report(&relay->rows);
    incidents_flush();
}
