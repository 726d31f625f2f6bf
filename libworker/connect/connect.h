/* Opening a connection to a server: connect, TLS, authentication, up to its first ReadyForQuery.
 * Always in protocol 3.0, and within the backend's time limit. No handler is called before connect_start()
 * returns. */
#pragma once
#include "connect/connector.h"
#include "io/stream.h"
#include "pgherd/leases.h"

struct connect_attempt;

enum connect_outcome {
    CONNECT_OPENED,
    CONNECT_UNREACHABLE, /* no answer, or 57P03: worth trying again */
    CONNECT_SERVER_FULL, /* 53300 */
    CONNECT_REFUSED      /* wrong database, password or certificate: trying again will not help */
};

/* Valid during the call, after which the attempt is freed. */
struct connect_result {
    enum connect_outcome outcome;
    struct bytes
        error; /* unless opened: the body of a FATAL ErrorResponse, the server's own if it sent one */
    struct stream *stream;   /* if opened; the handler takes it with stream_move(). It is marked `shared`. */
    struct bytes parameters; /* the server's ParameterStatus messages, as "name\0value\0" */
    uint32_t server_pid;
    uint32_t cancel_key; /* as on the wire */
    struct herd_address address;
};

struct connect_handlers {
    void (*socket_made)(void *context, int fd); /* for each socket that is tried; may be NULL */
    void (*finished)(void *context, struct connect_result *result);
};

/* `parameters` are further start-up parameters, as "name\0value\0"; they are copied. */
struct connect_attempt *connect_start(struct connector *connector, const struct herd_pool_key *pool,
                                      struct bytes parameters, const struct connect_handlers *handlers,
                                      void *context);

/* Have a new attempt run its database's connect_query before it finishes. Returns it. */
struct connect_attempt *connect_with_query(struct connect_attempt *attempt);

/* Give up; no handler is called. */
void connect_abandon(struct connect_attempt *attempt);

/* Send a cancel request for the connection of `lease`, over TLS if that has HERD_LEASE_TLS. `finished` is
 * called once, never from within this call: `delivered` says that the server has closed the request's socket.
 * If not, the request may yet strike, so the connection must serve no one else. It can be abandoned like any
 * attempt. */
struct connect_attempt *connect_cancel(struct connector *connector, const struct herd_lease *lease,
                                       void (*finished)(void *context, bool delivered), void *context);
