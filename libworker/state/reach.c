#include "state/reach.h"

#include <stdlib.h>

enum {
    USUAL_CAPACITY = 32
};

static uint16_t *slot_of(const struct reach *reach, const struct catalog_entry *entry)
{
    size_t mask = 2 * (size_t)reach->capacity - 1;
    size_t slot = entry->node.hash & mask;
    while (reach->index[slot] != 0 && reach->items[reach->index[slot] - 1].entry != entry)
        slot = (slot + 1) & mask;
    return &reach->index[slot];
}

static void grow(struct reach *reach)
{
    reach->capacity = reach->capacity == 0 ? USUAL_CAPACITY : 2 * reach->capacity;
    reach->items = memory_resize(reach->items, reach->capacity * sizeof *reach->items);
    free(reach->index);
    reach->index = memory_zeroed(2 * (size_t)reach->capacity * sizeof *reach->index);
    for (uint32_t i = 0; i < reach->count; i++)
        *slot_of(reach, reach->items[i].entry) = (uint16_t)(i + 1);
}

static void add_direct(struct reach *reach, struct catalog *catalog, struct effects effects, bool is_late)
{
    USES_EACH (use, catalog, effects) {
        if (reach->count == reach->capacity && reach->capacity < REACH_MAX)
            grow(reach);
        uint16_t *slot = slot_of(reach, use.entry);
        reach->overflowed |= *slot == 0 && reach->count == REACH_MAX;
        if (*slot != 0 || reach->count == REACH_MAX)
            continue;
        use.entry->references++;
        reach->items[reach->count++] = (struct reached){use.entry, is_late ? 0 : use.entry->version};
        *slot = (uint16_t)reach->count;
    }
}

static void add_closure(struct reach *reach, struct catalog *catalog, uint32_t from, bool is_late)
{
    for (uint32_t i = from; i < reach->count; i++)
        add_direct(reach, catalog, reach->items[i].entry->facts.effects, is_late);
}

void reach_add(struct reach *reach, struct catalog *catalog, struct effects effects)
{
    uint32_t before = reach->count;
    add_direct(reach, catalog, effects, false);
    add_closure(reach, catalog, before, false);
}

void reach_complete(struct reach *reach, struct catalog *catalog)
{
    add_closure(reach, catalog, 0, true);
}

bool reach_is_confirmed(const struct reach *reach)
{
    for (uint32_t i = 0; i < reach->count; i++) {
        if (reach_lacks_check(reach, reach->items[i].entry))
            return false;
    }
    return true;
}

static void empty(struct reach *reach)
{
    for (uint32_t i = 0; i < reach->count; i++)
        reach->items[i].entry->references--;
    if (reach->count > 0)
        memset(reach->index, 0, 2 * (size_t)reach->capacity * sizeof *reach->index);
    reach->count = 0;
    reach->overflowed = false;
    list_remove(&reach->link);
}

void reach_release(struct reach *reach)
{
    empty(reach);
    free(reach->items);
    free(reach->index);
    *reach = (struct reach){0};
}

void reach_clear(struct reach *reach)
{
    if (reach->capacity > 8 * USUAL_CAPACITY)
        reach_release(reach);
    else
        empty(reach);
}
