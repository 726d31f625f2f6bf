/* The part of a moving client that is its hold on a server: in session mode, or when pinned. */
#pragma once
#include "pool/transfer_guard.h"
#include "relay/client.h"

/* Whether the client's server is plain, and the two have nothing under way that the next worker would have to
 * be told of. */
bool moving_server_is_ready(const struct client *client);

void moving_server_write(const struct client *client, struct buffer *out);

/* The server has been sent: part the client from it, and leave it to the guard. */
void moving_server_leave(struct client *client, struct transfer_guard *guard);

/* Pair a client that has arrived with its server. Takes `server_fd` over; `guard_fd` stays the caller's.
 * After a failure the client must be closed. */
MUST_CHECK bool moving_server_resume(struct client *client, const struct herd_lease *lease,
                                     struct reader *reader, int server_fd, int guard_fd);
