#include "relay/trace.h"

#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/assignment.h"

enum {
    TRACED_SQL_MAX = 32 * 1024
};

enum hook_state {
    UNTOLD,
    TOLD,
    TO_LOSE_REPLY
};

static bool send_trace(struct client *client, struct herd_trace trace, struct bytes tail)
{
    trace.client_id = client->entry->id;
    trace.in_transaction = client->assignment != NULL && client->assignment->session.pipeline.status != 'I';
    trace.names = client_names(client);
    struct record record = {.type = HERD_EVENT_TRACE, .body = BODY_OF(trace), .tail = tail};
    return mailbox_send(&client->relay->process->supervisor, &record);
}

static void tell_state(struct client *client)
{
    uint8_t pins = client->assignment->session.probe.pins;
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

static bool tell_statement(struct client *client, struct bytes sql)
{
    if (client->pending.hook_state != UNTOLD)
        return true;
    bool intercept = client->relay->process->settings->testing.intercept != 0;
    struct herd_trace trace = {.kind = HERD_TRACE_STATEMENT, .awaits_verdict = intercept};
    client->pending.hook_state = TOLD;
    client->pending.is_held =
        send_trace(client, trace, (struct bytes){sql.data, size_min(sql.size, TRACED_SQL_MAX)}) && intercept;
    return !client->pending.is_held;
}

static bool mute_if_told(struct client *client)
{
    if (client->pending.hook_state != TO_LOSE_REPLY)
        return true;
    client->assignment->muted = pipeline_await(assignment_pipeline(client->assignment));
    return client->assignment->muted;
}

bool trace_hook(struct client *client, enum hook_event event, struct bytes sql)
{
    static const uint8_t kinds[] = {[HOOK_CONNECT] = HERD_TRACE_CONNECT,
                                    [HOOK_TRANSACTION] = HERD_TRACE_TRANSACTION,
                                    [HOOK_NOTHING_RUN] = HERD_TRACE_NOTHING_RUN,
                                    [HOOK_DISCONNECT] = HERD_TRACE_DISCONNECT};
    const struct herd_testing_settings *testing = &client->relay->process->settings->testing;
    if (event == HOOK_AUDIT)
        tell_state(client);
    else if (!testing->trace && !testing->intercept)
        return true;
    else if (event == HOOK_STATEMENT)
        return tell_statement(client, sql);
    else if (event == HOOK_SEND)
        return mute_if_told(client);
    else
        send_trace(client, (struct herd_trace){.kind = kinds[event]}, sql);
    return true;
}

void trace_take_verdict(struct relay *relay, const struct record *record)
{
    struct herd_verdict verdict;
    record_read_body(record, &verdict, sizeof verdict);
    struct client *client = client_find(relay, verdict.client_id);
    if (client == NULL || !client->pending.is_held)
        return;
    client->pending.is_held = false;
    client->pending.hook_state = verdict.kind == HERD_VERDICT_LOSE_REPLY ? TO_LOSE_REPLY : TOLD;
    client_wake(client);
    client->pending.fails_commit = verdict.kind == HERD_VERDICT_FAIL_COMMIT;
    if (verdict.kind != HERD_VERDICT_FAIL && !client->pending.fails_commit)
        return;
    char sqlstate[6];
    name_copy(sqlstate, sizeof sqlstate, verdict.sqlstate);
    report_write(client_refusal(client), "ERROR", sqlstate, NULL, "%.*s", (int)record->tail.size,
                 (const char *)record->tail.data);
}
