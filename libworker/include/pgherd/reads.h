/* Reads on standbys. libworker/relay/READS.md describes the whole. */
#pragma once
#include "pgherd/types.h"

enum herd_reads {
    HERD_READS_PRIMARY,
    HERD_READS_DECLARED,
    HERD_READS_AUTO
};

enum herd_read_consistency {
    HERD_CONSISTENCY_POOLER,
    HERD_CONSISTENCY_CLIENT,
    HERD_CONSISTENCY_EVENTUAL
};

/* Why a transaction has run on the primary. */
enum herd_primary_reason {
    HERD_PRIMARY_NO_REASON,
    HERD_PRIMARY_WRITES,
    HERD_PRIMARY_NOT_DECLARED,
    HERD_PRIMARY_UNKNOWN_CODE,
    HERD_PRIMARY_SESSION_STATE,
    HERD_PRIMARY_SERVER_SPECIFIC,
    HERD_PRIMARY_PIPELINED,
    HERD_PRIMARY_STANDBY_BEHIND,
    HERD_PRIMARY_NO_STANDBY,
    HERD_PRIMARY_STANDBY_FAILED,
    HERD_PRIMARY_REASONS
};

/* In a snapshot. */
struct herd_reader {
    uint64_t backend_id;
    uint64_t weight; /* never 0 */
};

enum {
    HERD_POSITION_BLOCKERS = 16
};

/* The body of ORDER_POSITION. One with no backend voids all earlier ones. */
struct herd_position {
    uint64_t backend_id;
    uint64_t fresh_ns;    /* it has replayed all that the primary had committed by then; or 0 */
    uint64_t verified_ns; /* it was asked after this */
    uint64_t behind_ns;   /* for how long it is known to have lacked something */
    uint32_t epoch;       /* not 0, and the same only while its server has not restarted */
    uint32_t blockers[HERD_POSITION_BLOCKERS]; /* processes whose locks its replay waits for; then zeros */
};
