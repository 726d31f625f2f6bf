#include "shared/board.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "shared/pool_entries.h"

/* Indexes of the free entries below a mark. */
struct vacancies {
    uint32_t *indexes;
    uint32_t count;
    uint32_t capacity;
};

struct board {
    struct board_mapping mapping;
    uint32_t index;
    struct herd_slot *slot;
    struct board_region *region;
    struct vacancies free_clients;
    struct vacancies free_servers;
    struct vacancies free_texts;
};

struct board *board_attach(int fd, uint32_t slot)
{
    struct board *board = memory_zeroed(sizeof *board);
    if (!mapping_open(&board->mapping, fd, PROT_READ)) {
        LOG_ERROR("the scoreboard cannot be mapped: %m");
        free(board);
        return NULL;
    }
    if (slot < HERD_SLOTS)
        board->region = mapping_map_region(&board->mapping, slot, PROT_READ | PROT_WRITE);
    if (board->region == NULL) {
        LOG_ERROR("slot %u of the scoreboard cannot be mapped: %m", slot);
        board_detach(board);
        return NULL;
    }
    board->index = slot;
    board->slot = mapping_slot(&board->mapping, slot);
    return board;
}

void board_detach(struct board *board)
{
    mapping_unmap_region(board->region);
    mapping_close(&board->mapping);
    free(board->free_clients.indexes);
    free(board->free_servers.indexes);
    free(board->free_texts.indexes);
    free(board);
}

uint32_t board_own_index(const struct board *board)
{
    return board->index;
}

struct herd_slot *board_slot(struct board *board, uint32_t slot)
{
    return mapping_slot(&board->mapping, slot);
}

struct herd_accept_shared *board_accept_shared(struct board *board)
{
    return &board->mapping.head->accept;
}

struct writes *board_writes(struct board *board)
{
    return &board->mapping.head->writes;
}

uint32_t board_slots_used(const struct board *board)
{
    return mapping_slots_used(&board->mapping);
}

const struct herd_pool_entry *board_pools(struct board *board, uint32_t slot, uint32_t *count)
{
    *count = 0;
    return slot < HERD_SLOTS ? mapping_pools(&board->mapping, slot, count) : NULL;
}

const struct herd_client_entry *board_clients(struct board *board, uint32_t slot, uint32_t *count)
{
    *count = 0;
    return slot < HERD_SLOTS ? mapping_clients(&board->mapping, slot, count) : NULL;
}

const struct herd_server_entry *board_servers(struct board *board, uint32_t slot, uint32_t *count)
{
    *count = 0;
    return slot < HERD_SLOTS ? mapping_servers(&board->mapping, slot, count) : NULL;
}

const struct herd_application_entry *board_applications(struct board *board, uint32_t slot, uint32_t *count)
{
    *count = 0;
    return slot < HERD_SLOTS ? mapping_applications(&board->mapping, slot, count) : NULL;
}

/* Returns `limit` if every entry is in use. */
static uint32_t take_index(struct vacancies *vacancies, uint32_t *mark, uint32_t limit)
{
    if (vacancies->count > 0)
        return vacancies->indexes[--vacancies->count];
    uint32_t index = mark_read(mark, limit);
    if (index < limit)
        *mark = index + 1;
    return index;
}

static void add_vacancy(struct vacancies *vacancies, uint32_t index)
{
    if (vacancies->count == vacancies->capacity) {
        vacancies->capacity = vacancies->capacity * 2 + 4;
        vacancies->indexes = memory_resize(vacancies->indexes, vacancies->capacity * sizeof(uint32_t));
    }
    vacancies->indexes[vacancies->count++] = index;
}

/* The unused entries of a slot. Each is NULL if there is none such. */
struct unused_pools {
    struct herd_pool_entry *same_key;
    struct herd_pool_entry *other_key;
    struct herd_pool_entry *first_nameless;
    struct herd_pool_entry *vacant;
};

static struct unused_pools find_unused_pools(struct herd_pool_entry *pools, uint32_t used,
                                             const struct herd_pool_key *key)
{
    struct unused_pools found = {0};
    for (struct herd_pool_entry *entry = pools; entry < pools + used && found.same_key == NULL; entry++) {
        if (pool_entry_is_nameless(entry))
            *(found.first_nameless == NULL ? &found.first_nameless : &found.vacant) = entry;
        else if (!entry->in_use)
            *(memcmp(&entry->key, key, sizeof *key) == 0 ? &found.same_key : &found.other_key) = entry;
    }
    return found;
}

struct herd_pool_entry *board_take_pool(struct board *board, const struct herd_pool_key *key)
{
    struct herd_pool_entry *pools = board->region->pools;
    uint32_t used = mark_read(&board->slot->pools_used, HERD_SLOT_POOLS);
    struct unused_pools unused = find_unused_pools(pools, used, key);
    if (unused.same_key != NULL) {
        pool_entry_zero_gauges(unused.same_key);
        unused.same_key->in_use = 1;
        return unused.same_key;
    }
    if (unused.vacant == NULL && used < HERD_SLOT_POOLS) {
        pools[used] = (struct herd_pool_entry){.key = *key, .in_use = 1};
        __atomic_store_n(&board->slot->pools_used, used + 1, __ATOMIC_RELEASE);
        return &pools[used];
    }

    /* Another key is forgotten only when there is no other room, and the nameless counters last of all. */
    while (unused.vacant == NULL && unused.other_key != NULL) {
        pool_entry_forget(pools, used, unused.other_key);
        unused = find_unused_pools(pools, used, key);
    }
    struct herd_pool_entry *entry = unused.vacant != NULL ? unused.vacant : unused.first_nameless;
    if (entry != NULL)
        *entry = (struct herd_pool_entry){.key = *key, .in_use = 1};
    return entry;
}

struct herd_client_entry *board_take_client(struct board *board)
{
    uint32_t index = take_index(&board->free_clients, &board->slot->clients_used, HERD_SLOT_CLIENTS);
    if (index == HERD_SLOT_CLIENTS)
        return NULL;
    return memset(&board->region->clients[index], 0, sizeof(struct herd_client_entry));
}

static const char *user_in(const struct board_region *region, size_t index)
{
    const struct herd_client_entry *entry = &region->clients[index];
    return entry->has_own_user ? region->client_users[index]
                               : region->pools[entry->pool % HERD_SLOT_POOLS].key.user;
}

const char *board_client_user(const struct board *board, const struct herd_client_entry *entry)
{
    return user_in(board->region, (size_t)(entry - board->region->clients));
}

bool board_client_is_user(struct board *board, uint32_t slot, uint32_t index, const char *user)
{
    const struct board_region *region = mapping_region(&board->mapping, slot);
    return region != NULL && strncmp(user_in(region, index), user, HERD_NAME_SIZE) == 0;
}

void board_set_client_user(struct board *board, struct herd_client_entry *entry, const char *user)
{
    struct board_region *region = board->region;
    bool is_own = strcmp(user, region->pools[entry->pool].key.user) != 0;
    if (is_own)
        name_copy(region->client_users[entry - region->clients], HERD_NAME_SIZE, user);
    entry->has_own_user = is_own;
}

struct herd_server_entry *board_take_server(struct board *board)
{
    uint32_t index = take_index(&board->free_servers, &board->slot->servers_used, HERD_SLOT_SERVERS);
    if (index == HERD_SLOT_SERVERS)
        return NULL;
    return memset(&board->region->servers[index], 0, sizeof(struct herd_server_entry));
}

void board_free_pool(struct board *board, struct herd_pool_entry *entry)
{
    pool_entry_release(board->region->pools, mark_read(&board->slot->pools_used, HERD_SLOT_POOLS), entry);
}

void board_free_client(struct board *board, struct herd_client_entry *entry)
{
    entry->state = HERD_CLIENT_FREE;
    add_vacancy(&board->free_clients, (uint32_t)(entry - board->region->clients));
}

void board_free_server(struct board *board, struct herd_server_entry *entry)
{
    entry->state = HERD_SERVER_FREE;
    add_vacancy(&board->free_servers, (uint32_t)(entry - board->region->servers));
}

uint32_t board_take_text(struct board *board)
{
    return take_index(&board->free_texts, &board->slot->texts_used, HERD_SLOT_TEXTS);
}

struct herd_statement_text *board_text(struct board *board, uint32_t index)
{
    return &board->region->texts[index];
}

void board_free_text(struct board *board, uint32_t index)
{
    add_vacancy(&board->free_texts, index);
}

uint32_t board_pool_index(const struct board *board, const struct herd_pool_entry *entry)
{
    return (uint32_t)(entry - board->region->pools);
}

struct herd_application_entry *board_take_application(struct board *board, uint32_t pool, const char *name)
{
    struct herd_application_entry *entries = board->region->applications;
    uint32_t used = mark_read(&board->slot->applications_used, HERD_SLOT_APPLICATIONS);
    struct herd_application_entry *oldest = NULL;
    for (struct herd_application_entry *entry = entries; entry < entries + used; entry++) {
        if (entry->in_use)
            continue;
        if (entry->pool == pool && memcmp(entry->name, name, sizeof entry->name) == 0) {
            entry->in_use = 1;
            return entry;
        }
        if (oldest == NULL || entry->changed_ns < oldest->changed_ns)
            oldest = entry;
    }
    struct herd_application_entry *entry = used < HERD_SLOT_APPLICATIONS ? &entries[used] : oldest;
    if (entry == NULL)
        return NULL;
    *entry = (struct herd_application_entry){.pool = pool, .in_use = 1};
    memcpy(entry->name, name, sizeof entry->name);
    if (used < HERD_SLOT_APPLICATIONS)
        __atomic_store_n(&board->slot->applications_used, used + 1, __ATOMIC_RELEASE);
    return entry;
}

void board_free_application(struct herd_application_entry *entry)
{
    application_entry_release(entry);
}
