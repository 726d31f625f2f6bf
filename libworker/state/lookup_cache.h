/* The lookups that one server connection has been asked for most often. See session/lookups.h. */
#pragma once
#include "state/statements.h"

enum {
    LOOKUP_SLOTS = 64
};

enum lookup_stage {
    LOOKUP_COUNTING,
    LOOKUP_GUARDED, /* its guard is prepared, and has been read */
    LOOKUP_PROVED,  /* and since then the catalog has shown that it reads by a unique key */
    LOOKUP_PREPARED
};

struct lookup_slot {
    struct statement *statement; /* held; NULL if the slot is free */
    uint64_t settings;           /* a hash of those that it is planned under */
    uint64_t guarded;            /* the stamp of that stage */
    uint64_t analysed_at;        /* the guard's 'now', */
    uint32_t table;              /* and the object ids that it checks */
    uint32_t index;
    uint32_t uses;     /* at this stage */
    uint32_t patience; /* how many it counts to */
    uint8_t stage;
    uint8_t heat; /* how many newcomers it outlasts */
};

/* Zeroed, it is empty. */
struct lookup_cache {
    struct lookup_slot *slots;
    uint8_t hand;
};

/* Counts as a use. NULL if it is new, and the slot whose turn it is to go is still in use. */
struct lookup_slot *lookup_cache_find(struct lookup_cache *cache, struct statement *statement,
                                      uint64_t settings);

/* Back to counting: for longer than last time, unless it has paid for its preparation. */
void lookup_slot_demote(struct lookup_slot *slot);

void lookup_cache_clear(struct lookup_cache *cache);
