/* The messages that end in a ReadyForQuery of their own: Query and FunctionCall. Each function returns as
 * request_take() does. */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

MUST_CHECK bool query_take(struct client *client, const struct frame *frame);
MUST_CHECK bool query_take_call(struct client *client, const struct frame *frame);

/* Of a Query too long to be held, only the terminator is left. */
MUST_CHECK bool query_end_long(struct client *client);
