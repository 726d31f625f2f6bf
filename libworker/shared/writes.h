/* When a primary last answered any worker's client. Any answer may acknowledge a write, since code can change
 * unseen. This is the one part of the board that all workers write. */
#pragma once
#include <string.h>

#include "base/clock.h"
#include "base/table.h"

enum {
    WRITES_CELLS = 64 /* databases that share one only wait for each other's writes */
};

struct writes_cell {
    _Alignas(64) uint64_t written_ns;
    uint64_t redefined_ns; /* by DDL */
};

struct writes {
    _Alignas(64) uint32_t are_tracked; /* from the first read that could go to a standby */
    struct writes_cell everywhere;     /* by opaque code, which may change roles or other databases */
    struct writes_cell databases[WRITES_CELLS];
};

static inline bool writes_are_tracked(const struct writes *writes)
{
    return __atomic_load_n(&writes->are_tracked, __ATOMIC_SEQ_CST) != 0;
}

/* What goes unrecorded before this is older than every position that is asked for after it. */
static inline void writes_track(struct writes *writes)
{
    if (!writes_are_tracked(writes))
        __atomic_store_n(&writes->are_tracked, 1, __ATOMIC_SEQ_CST);
}

static inline struct writes_cell *writes_cell_of(struct writes *writes, const char *dbname)
{
    return &writes->databases[hash_bytes(dbname, strlen(dbname), 0) % WRITES_CELLS];
}

static inline uint64_t writes_read(const uint64_t *instant_ns)
{
    return __atomic_load_n(instant_ns, __ATOMIC_SEQ_CST);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the exchange writes to it
static inline void writes_raise(uint64_t *instant_ns, uint64_t now_ns)
{
    uint64_t seen_ns = writes_read(instant_ns);
    while (seen_ns < now_ns && !__atomic_compare_exchange_n(instant_ns, &seen_ns, now_ns, true,
                                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        continue;
}

static inline uint64_t writes_latest_ns(const struct writes *writes, const struct writes_cell *cell)
{
    uint64_t here_ns = writes_read(&cell->written_ns);
    uint64_t everywhere_ns = writes_read(&writes->everywhere.written_ns);
    return here_ns > everywhere_ns ? here_ns : everywhere_ns;
}
