#include "state/lookup_cache.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    HEAT_MAX = 8,
    PATIENCE_MIN = 10,
    PATIENCE_MAX = 10000,
    USES_THAT_PAY = 50
};

struct lookup_slot *lookup_cache_find(struct lookup_cache *cache, struct statement *statement,
                                      uint64_t settings)
{
    if (cache->slots == NULL)
        cache->slots = memory_zeroed(LOOKUP_SLOTS * sizeof *cache->slots);
    for (struct lookup_slot *slot = cache->slots; slot < cache->slots + LOOKUP_SLOTS; slot++) {
        if (slot->statement == statement && slot->settings == settings) {
            slot->heat += slot->heat < HEAT_MAX;
            return slot;
        }
    }
    struct lookup_slot *slot = &cache->slots[cache->hand];
    cache->hand = (uint8_t)((cache->hand + 1) % LOOKUP_SLOTS);
    if (slot->heat > 0) {
        slot->heat--;
        return NULL;
    }
    statement_drop(slot->statement);
    *slot = (struct lookup_slot){
        .statement = statement_hold(statement), .settings = settings, .patience = PATIENCE_MIN, .heat = 1};
    return slot;
}

void lookup_slot_demote(struct lookup_slot *slot)
{
    bool has_paid = slot->stage == LOOKUP_PREPARED && slot->uses >= USES_THAT_PAY;
    slot->patience = has_paid ? PATIENCE_MIN : (uint32_t)size_min(2 * (size_t)slot->patience, PATIENCE_MAX);
    slot->stage = LOOKUP_COUNTING;
    slot->uses = 0;
}

void lookup_cache_clear(struct lookup_cache *cache)
{
    for (size_t i = 0; i < LOOKUP_SLOTS && cache->slots != NULL; i++)
        statement_drop(cache->slots[i].statement);
    free(cache->slots);
    *cache = (struct lookup_cache){0};
}
