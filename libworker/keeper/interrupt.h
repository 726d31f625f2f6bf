/* A cancel request to a server whose connection is being closed. It goes in clear, as PostgreSQL allows
 * whatever pg_hba.conf says: the key that it shows is of no further use. No one waits for its outcome. */
#pragma once
#include "io/loop.h"
#include "pgherd/leases.h"

struct interrupt {
    struct watch watch; /* fd is -1 unless it is connecting */
    struct loop *loop;
    uint32_t server_pid;
    uint32_t cancel_key;
};

void interrupt_init(struct interrupt *interrupt, struct loop *loop);

/* Replaces one that is still connecting. */
void interrupt_start(struct interrupt *interrupt, const struct herd_lease *lease);
void interrupt_stop(struct interrupt *interrupt);
