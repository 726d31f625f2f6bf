/* The messages of the extended protocol that make up a batch. Each function returns as request_take() does.
 */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

MUST_CHECK bool extended_take_parse(struct client *client, const struct frame *frame);
MUST_CHECK bool extended_take_bind(struct client *client, const struct frame *frame);
MUST_CHECK bool extended_take_describe_or_close(struct client *client, const struct frame *frame);
MUST_CHECK bool extended_take_execute(struct client *client, const struct frame *frame);
