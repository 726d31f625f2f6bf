/* What a worker process holds. */
#pragma once
#include "accept/acceptor.h"
#include "relay/relay.h"

struct worker {
    struct process process;
    struct mailbox keeper;
    struct relay relay;
    struct acceptor *acceptor; /* NULL until the first settings have come, like the gate and the relay */
    struct gate *gate;
    struct watch termination; /* a signalfd: the fork server's word that the supervisor is gone */
    struct timer idle_timer;
    struct timer drain_timer;
    uint32_t connections;
    bool worn_out;
    bool retiring;
    bool deaf; /* it has shut the supervisor's orders out, and exits once those on their way are handled */
    bool gives_up;
};
