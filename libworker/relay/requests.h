/* What becomes of a client's next message, by its type. Those that run SQL go on to query.c and extended.c.
 */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

enum {
    REQUEST_HELD_MAX = 256 * 1024 /* of a longer message, this much is looked at, and the rest streams */
};

/* Deal with the message at the front of the client's input, of which enough has come. Returns false if it has
 * to wait, or the client has been closed. Otherwise it has been consumed, and `passing` says how much is to
 * come. */
MUST_CHECK bool request_take(struct client *client, const struct frame *frame);

/* Give it its refusal. Returns as request_take() does. */
MUST_CHECK bool request_refuse(struct client *client, const struct frame *frame);

/* Send what has come of the rest of a message. Returns false if it has to wait. */
MUST_CHECK bool request_pass_on(struct client *client);
