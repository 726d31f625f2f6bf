/* A value from a server that stays the same only while some part of its catalog does. See session/watch.h. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* The times are stamps: see catalog_stamp(). */
struct proof {
    uint64_t digest;
    uint64_t quiet_since; /* of the check that first met this value */
    uint64_t
        sure_since; /* when its answer came; checks that began between the two may have been ahead of it */
    bool has_held;  /* at its last reading */
};

/* Whether what a check of this stamp found is still true, provided that the value is still the same. */
static inline bool proof_covers(const struct proof *proof, uint64_t checked)
{
    return checked == proof->quiet_since || checked > proof->sure_since;
}
