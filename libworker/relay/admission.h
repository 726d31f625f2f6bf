/* What a client's message must pass before it is sent. Each function returns false if the message has to
 * wait, or has been given a refusal, and is called again when the client is next woken. */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

/* The request for the message at the front of the client's input. */
struct request admission_request(struct client *client, const struct frame *frame, struct effects effects,
                                 struct bytes sql);

/* A pin permit, if the statement may pin. */
MUST_CHECK bool admit_pins(struct client *client, struct effects effects);

/* A server that is ready for this message, and reserved for it. */
MUST_CHECK bool admit_message(struct client *client, struct request *request);

/* Both, a test pooler's verdict, and the meaning of any process ids, for a Query or a Bind. */
MUST_CHECK bool admit_statement(struct client *client, struct request *request);
