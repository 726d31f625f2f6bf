/* The hook of a pooler for tests: it tells the supervisor what passes, and carries out its verdicts. */
#pragma once
#include "relay/client.h"

static inline bool trace_is_wanted(const struct herd_settings *settings)
{
    return settings->testing.trace || settings->testing.intercept || settings->testing.audit;
}

bool trace_hook(struct client *client, enum hook_event event, struct bytes sql);

void trace_take_verdict(struct relay *relay, const struct record *record);
