/* Each type of message that a server can send: whether it is passed on, and what is counted. */
#pragma once
#include "protocol/frame.h"
#include "relay/pass.h"

/* Deal with the next message, of which enough has come. The client may be closed. */
enum fate response_take(struct pass *pass, const struct frame *frame);

/* Send the ReadyForQuery that has waited for start-up settings to be put back. */
bool response_may_send_ready(const struct assignment *assignment);
void response_send_held_ready(struct assignment *assignment);
