/* How far each standby has replayed, as the supervisor last told this worker. */
#pragma once
#include "pgherd/reads.h"
#include "pool/pool.h"

/* What a standby must have replayed. All is in the primary's time. */
struct read_needs {
    uint64_t written_ns; /* what was committed by then */
    uint64_t seen_ns;    /* and by then too, unless it is the server that showed it */
    uint32_t seen_epoch;
    uint64_t connected_ns; /* it may have restarted just before, and so gone back */
    uint64_t patience_ns;
};

enum readiness {
    STANDBY_FAR,
    STANDBY_NEAR, /* worth waiting for */
    STANDBY_READY
};

void positions_init(struct pools *pools);
void positions_take(struct pools *pools, const struct record *order);

/* NULL if nothing has been heard of it. */
const struct herd_position *positions_find(struct pools *pools, uint64_t backend_id);

/* Whether its replay was last seen to wait for a lock that this process of it holds. */
bool positions_is_blocker(struct pools *pools, uint64_t backend_id, uint32_t pid);

/* Unless it is ready, the supervisor is asked again. */
enum readiness positions_judge(struct pools *pools, uint64_t backend_id, const struct read_needs *needs);

/* The waiter hears through `standby_moved` at the next answer, and by `until_ns` at the latest. */
void positions_await(struct pools *pools, struct waiter *waiter, uint64_t until_ns);
