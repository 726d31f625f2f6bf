/* Choosing the standby that a read goes to. */
#pragma once
#include "pool/positions.h"

struct reader_choice {
    struct herd_pool_key key; /* its backend_id is 0 if there is none to take or to wait for */
    bool is_ready;
    bool has_candidates; /* some standby is in the rotation */
};

struct reader_wish {
    const struct read_needs *needs; /* NULL if any will do */
    uint32_t lot;                   /* random, and the same each time that one read asks */
    bool stays;                     /* with the present pool, if that will do */
    bool may_wait;
};

struct reader_choice readers_choose(struct pool *present, const struct reader_wish *wish);

/* Leave a standby's pool out for a moment: it cannot serve. */
void readers_avoid(struct pool *pool);
