/* Taking the message at the front of a client's input away: to the server, or to nowhere. Of one that has not
 * all come, `client->passing` then says how much is to follow it. The functions that return true do so for
 * the convenience of request_take(). */
#pragma once
#include "protocol/frame.h"
#include "relay/assignment.h"

/* Send it as it is, and queue `entry`, which needs no `request`. */
bool forward_expecting(struct client *client, const struct frame *frame, struct entry entry);

/* Likewise a Bind or Describe, with `server_name` in place of `name`, which lies within it; and with `rest`
 * in place of what follows that, if it has data. */
bool forward_renamed(struct client *client, const struct frame *frame, struct entry entry, const char *name,
                     const char *server_name, struct bytes rest);

/* Send it as it is, and queue nothing. */
bool forward_message(struct client *client, const struct frame *frame);

/* The caller has sent something in its place. */
bool forward_finish(struct client *client, const struct frame *frame);

/* Drop it, up to its end. */
void forward_discard(struct client *client, const struct frame *frame);

/* Some of the rest of a message has been dealt with. */
void forward_consume(struct client *client, size_t size);

/* Bookkeeping for a client's message that is being sent, and for one that runs a statement. */
void forward_mark_used(struct assignment *assignment);
void forward_count_query(struct client *client);
