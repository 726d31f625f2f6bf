#include "relay/trace.h"

#include "relay/assignment.h"
#include "wire/report.h"
#include "wire/writer.h"

enum {
    TRACED_SQL_MAX = 32 * 1024
};

static bool send_trace(struct client *client, struct herd_trace trace, struct bytes tail)
{
    trace.client_id = client->entry->id;
    trace.in_transaction = client->assignment != NULL && client->assignment->session.pipeline.status != 'I';
    trace.names = pool_names(client->pool);
    struct record record = {.type = HERD_EVENT_TRACE, .body = BODY_OF(trace), .tail = tail};
    return mailbox_send(&client->relay->process->supervisor, &record);
}

void trace_event(struct client *client, enum herd_trace_kind kind, struct bytes tail)
{
    if (trace_is_on(client))
        send_trace(client, (struct herd_trace){.kind = kind}, tail);
}

void trace_state(struct client *client, uint8_t pins)
{
    struct buffer changes = {0};
    PARAMETERS_EACH (each, client->session.state.settings) {
        if (parameters_agree(client->session.startup, each.name, each.value))
            continue;
        write_text(&changes, each.name);
        write_text(&changes, each.value);
    }
    send_trace(client, (struct herd_trace){.kind = HERD_TRACE_STATE, .pins = pins}, buffer_bytes(&changes));
    buffer_release(&changes);
}

bool trace_statement(struct client *client, struct bytes sql)
{
    if (!trace_is_on(client) || client->pending.traced)
        return true;
    bool intercept = client->relay->process->settings->testing.intercept != 0;
    struct herd_trace trace = {.kind = HERD_TRACE_STATEMENT, .awaits_verdict = intercept};
    client->pending.traced = true;
    client->pending.unjudged =
        send_trace(client, trace, (struct bytes){sql.data, size_min(sql.size, TRACED_SQL_MAX)}) && intercept;
    return !client->pending.unjudged;
}

void trace_take_verdict(struct relay *relay, const struct record *record)
{
    struct herd_verdict verdict;
    record_read_body(record, &verdict, sizeof verdict);
    struct client *client = relay_find(relay, verdict.client_id);
    if (client == NULL || !client->pending.unjudged)
        return;
    client->pending.unjudged = false;
    client->pending.loses_reply = verdict.kind == HERD_VERDICT_LOSE_REPLY;
    client_wake(client);
    client->pending.fails_commit = verdict.kind == HERD_VERDICT_FAIL_COMMIT;
    if (verdict.kind != HERD_VERDICT_FAIL && !client->pending.fails_commit)
        return;
    char sqlstate[6];
    name_copy(sqlstate, sizeof sqlstate, verdict.sqlstate);
    report_write(client_refusal(client), "ERROR", sqlstate, NULL, "%.*s", (int)record->tail.size,
                 (const char *)record->tail.data);
}
