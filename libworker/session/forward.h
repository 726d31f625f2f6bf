/* Taking the message at the front of a client's input away: to the server, or to nowhere. Of one that has not
 * all come, `client->passing` then says how much is to follow it. The functions that return true do so for
 * the convenience of request_take(). */
#pragma once
#include "session/exchange.h"
#include "wire/frame.h"

/* Send it as it is, and queue `reply`, which needs no `request`. */
bool forward_expecting(struct client *client, const struct frame *frame, struct reply reply);

/* Likewise a Bind or Describe, with `server_name` in place of `name`, which lies within it. */
bool forward_renamed(struct client *client, const struct frame *frame, struct reply reply, const char *name,
                     const char *server_name);

/* Send it as it is, and queue nothing. */
bool forward_message(struct client *client, const struct frame *frame);

/* The caller has sent something in its place. */
bool forward_finish(struct client *client, const struct frame *frame);

/* Drop it, up to its end. */
void forward_discard(struct client *client, const struct frame *frame);

/* Some of the rest of a message has been dealt with. */
void forward_consume(struct client *client, size_t size);
