/* Cancel requests: finding their client, in this worker or another, and passing them on to its server. */
#pragma once
#include "relay/assignment.h"

/* A request has come on this stream, which is taken over and closed when it has been served. */
void cancel_from_client(struct relay *relay, struct stream *stream, const struct herd_cancel *cancel);

/* A CANCEL_CLIENT or CANCEL_ANSWERED has come from the keeper. */
void cancel_from_keeper(struct relay *relay, const struct record *record);

/* Cancel whatever the client is running or waiting to run. Returns true if the server has to be asked. */
bool cancel_client_statement(struct client *client);

void cancel_on_server(struct assignment *assignment);

/* The assignment is ending. */
void cancel_abandon(struct assignment *assignment);
