/* Telling the supervisor of a test pooler what passes, and hearing its verdicts. */
#pragma once
#include "relay/client.h"

static inline bool trace_is_on(const struct client *client)
{
    const struct herd_testing_settings *testing = &client->relay->process->settings->testing;
    return testing->trace || testing->intercept;
}

/* These three do nothing unless tracing, or for a state, auditing, is on. */
void trace_event(struct client *client, enum herd_trace_kind kind, struct bytes tail);
void trace_state(struct client *client, uint8_t pins);

/* Report the pending statement, once. Returns false while it waits for a verdict. */
MUST_CHECK bool trace_statement(struct client *client, struct bytes sql);

void trace_take_verdict(struct relay *relay, const struct record *record);
