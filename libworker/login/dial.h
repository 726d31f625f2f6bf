/* Opening a connection to a server: connect, TLS, authentication, up to its first ReadyForQuery.
 * Always in protocol 3.0, and within the backend's time limit. No handler is called before dial_start()
 * returns. */
#pragma once
#include "login/gate.h"

struct dial;

enum dial_outcome {
    DIAL_OPENED,
    DIAL_UNREACHABLE, /* no answer, or 57P03: worth trying again */
    DIAL_SERVER_FULL, /* 53300 */
    DIAL_REFUSED      /* wrong database, password or certificate: trying again will not help */
};

/* Valid during the call, after which the dial is freed. */
struct dial_result {
    enum dial_outcome outcome;
    struct bytes
        error; /* unless opened: the body of a FATAL ErrorResponse, the server's own if it sent one */
    struct stream *stream;   /* if opened; the handler takes it with stream_move(). It is marked `shared`. */
    struct bytes parameters; /* the server's ParameterStatus messages, as "name\0value\0" */
    uint32_t server_pid;
    uint32_t cancel_key; /* as on the wire */
    struct herd_address address;
};

struct dial_handlers {
    void (*socket_made)(void *context, int fd); /* for each address or manner tried; may be NULL */
    void (*finished)(void *context, struct dial_result *result);
};

/* `parameters` are further start-up parameters, as "name\0value\0"; they are copied. */
struct dial *dial_start(struct gate *gate, const struct herd_pool_key *pool, struct bytes parameters,
                        const struct dial_handlers *handlers, void *context);

/* Give up; no handler is called. */
void dial_abandon(struct dial *dial);

/* Send a cancel request for the connection of `lease`, over TLS if that has HERD_LEASE_TLS. `finished` is
 * called once, never from within this call: `delivered` says that the server has closed the request's socket.
 * If not, the request may yet strike, so the connection must serve no one else. It can be abandoned like any
 * dial. */
struct dial *dial_cancel(struct gate *gate, const struct herd_lease *lease,
                         void (*finished)(void *context, bool delivered), void *context);
