/* Each type of message that a server can send: which reply it belongs to, and whether it is passed on. */
#pragma once
#include "session/pass.h"
#include "wire/frame.h"

/* Deal with the next message, of which enough has come. The client may be closed. */
enum fate response_take(struct pass *pass, const struct frame *frame);

/* Send the ReadyForQuery that has waited for start-up settings to be put back. */
void response_send_held_ready(struct exchange *exchange);
