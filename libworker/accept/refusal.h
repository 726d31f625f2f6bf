/* Turning away the clients that the keeper has accepted because nobody else can. A client's first packet is
 * read before it is answered, since closing a socket with unread input destroys the error on its way. */
#pragma once
#include "pgherd/leases.h"
#include "shared/process.h"

/* Called for a cancel request that has been accepted; its socket is closed afterwards. */
typedef void accepted_cancel_handler(void *context, const struct herd_cancel *cancel);

struct refusals {
    struct process *process;
    accepted_cancel_handler *cancel;
    void *context;
    struct link clients; /* oldest first */
    uint32_t count;
    struct link tls_contexts;
};

void refusals_init(struct refusals *refusals, struct process *process, accepted_cancel_handler *cancel,
                   void *context);

/* Answer with 53300, unless it is a cancel request. Takes `fd` over. */
void refusals_add(struct refusals *refusals, int fd, const struct herd_peer *peer);

/* The process has new settings. */
void refusals_configure(struct refusals *refusals);
void refusals_close(struct refusals *refusals);
