/* Where things lie in the scoreboard's memfd, and one process's mappings of it. Private to board/.
 *
 * The head comes first and is mapped by all. Each slot's entries follow in a region of their own, which is
 * mapped at first use. Even reading a page of a memfd allocates it, so no one reads past a slot's marks. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/memory.h"
#include "pgherd/board.h"
#include "shared/writes.h"

enum {
    BOARD_CACHE_LINE = 64,
    BOARD_PAGE = 65536 /* the largest page size of Linux's platforms */
};

struct board_head {
    uint64_t layout;     /* differs between releases that cannot read each other's board */
    uint32_t slots_used; /* written by the supervisor */
    _Alignas(BOARD_CACHE_LINE) struct herd_accept_shared accept;
    struct writes writes;
    struct {
        _Alignas(BOARD_CACHE_LINE) struct herd_slot slot;
    } slots[HERD_SLOTS];
};

struct board_region {
    struct herd_pool_entry pools[HERD_SLOT_POOLS];
    struct herd_application_entry applications[HERD_SLOT_APPLICATIONS];
    struct herd_server_entry servers[HERD_SLOT_SERVERS];
    struct herd_client_entry clients[HERD_SLOT_CLIENTS];
    char client_users[HERD_SLOT_CLIENTS][HERD_NAME_SIZE]; /* apart, so that most pages are never touched */
    struct herd_statement_text texts[HERD_SLOT_TEXTS];
};

struct board_mapping {
    int fd;
    int protection; /* of regions mapped by mapping_region() */
    struct board_head *head;
    struct board_region **regions; /* by slot; grown on demand, since most workers never look at another's */
    uint32_t region_capacity;
};

/* Returns a descriptor, or -1 with errno set. */
int mapping_create_file(void);

/* Takes `fd` over, and closes it on failure, with errno set. */
MUST_CHECK bool mapping_open(struct board_mapping *mapping, int fd, int protection);
void mapping_close(struct board_mapping *mapping);

off_t mapping_region_offset(uint32_t slot);

/* A mapping that the caller keeps, to be undone by mapping_unmap_region(). NULL on failure. */
struct board_region *mapping_map_region(const struct board_mapping *mapping, uint32_t slot, int protection);
void mapping_unmap_region(struct board_region *region);

/* A slot's region, kept until mapping_close(). NULL on failure. */
struct board_region *mapping_region(struct board_mapping *mapping, uint32_t slot);

/* A slot's entries below its marks. `count` is 0 if there are none, or they cannot be mapped. */
struct herd_pool_entry *mapping_pools(struct board_mapping *mapping, uint32_t slot, uint32_t *count);
struct herd_client_entry *mapping_clients(struct board_mapping *mapping, uint32_t slot, uint32_t *count);
struct herd_server_entry *mapping_servers(struct board_mapping *mapping, uint32_t slot, uint32_t *count);
struct herd_application_entry *mapping_applications(struct board_mapping *mapping, uint32_t slot,
                                                    uint32_t *count);

/* Read a count that another process writes: once, so that the value checked is the value used. */
static inline uint32_t mark_read(const uint32_t *mark, uint32_t limit)
{
    uint32_t value = __atomic_load_n(mark, __ATOMIC_ACQUIRE);
    return value < limit ? value : limit;
}

static inline uint32_t mapping_slots_used(const struct board_mapping *mapping)
{
    return mark_read(&mapping->head->slots_used, HERD_SLOTS);
}

static inline struct herd_slot *mapping_slot(const struct board_mapping *mapping, uint32_t slot)
{
    return &mapping->head->slots[slot].slot;
}

static inline void pool_entry_zero_gauges(struct herd_pool_entry *entry)
{
    entry->clients = 0;
    entry->waiting = 0;
    entry->pinned = 0;
    entry->servers = 0;
    entry->idle_servers = 0;
    entry->kept_servers = 0;
    entry->pin_waiting = 0;
    entry->waiting_since_ns = 0;
    entry->pin_waiting_since_ns = 0;
    entry->turn_waiting = 0;
    entry->turn_waiting_since_ns = 0;
    entry->last_used_ns = 0;
}

static inline void application_entry_release(struct herd_application_entry *entry)
{
    entry->in_use = 0;
    entry->clients = 0;
    entry->servers = 0;
    entry->waiting = 0;
}
