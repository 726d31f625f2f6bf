/* A worker's side of accepting: it waits on the listening sockets as the strategy says, and keeps
 * workers.clients_per_worker and listen.max_clients. It alone writes `clients`, `state` and `idle_since_ns`
 * in the worker's slot. */
#pragma once
#include "shared/process.h"

struct acceptor;

/* `accepted` takes the descriptor over. The connection has been counted by then. */
typedef void acceptor_handler(void *context, int fd, const struct herd_peer *peer);

struct acceptor *acceptor_create(struct process *process, acceptor_handler *accepted, void *context);

/* The process has new settings. */
void acceptor_configure(struct acceptor *acceptor);

/* A record of HERD_FAMILY_ACCEPT has come from the supervisor. */
void acceptor_handle(struct acceptor *acceptor, struct record *record);

/* A client has come from another worker; it is counted even past the limits. */
void acceptor_client_adopted(struct acceptor *acceptor);

/* A connection that was accepted or adopted is gone. May be called from within `accepted`. */
void acceptor_client_left(struct acceptor *acceptor);

/* Accept no more, for good: pass on any turn or wake-up, and close the listening sockets.
 * May be called from within `accepted`, and more than once. */
void acceptor_stop(struct acceptor *acceptor);
