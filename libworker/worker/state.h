/* What a worker process holds. */
#pragma once
#include "accept/acceptor.h"
#include "auth/authenticator.h"
#include "relay/relay.h"

struct worker {
    struct process process;
    struct mailbox keeper;
    struct connector connector;
    struct relay relay;
    struct acceptor
        *acceptor; /* NULL until the first settings have come, like the authenticator and the relay */
    struct authenticator *authenticator;
    struct watch termination; /* a signalfd: the fork server's word that the supervisor is gone */
    struct timer idle_timer;
    struct timer drain_timer;
    uint32_t connections;
    bool worn_out;
    bool retiring;
    bool deaf; /* it has shut the supervisor's orders out, and exits once those on their way are handled */
    bool gives_up;
};
