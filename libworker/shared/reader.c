/* The supervisor's view of the scoreboard (pgherd/board_reader.h). */
#include "pgherd/board_reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/table.h"
#include "pgherd/settings.h"
#include "shared/pool_entries.h"

enum {
    CLIENTS_WORTH_FREEING = 1024, /* fewer entries than this stay allocated for the slot's next worker */
    POOL_KEYS_MAX = 65536         /* over all slots; further keys are left out of the sums */
};

struct herd_board {
    struct board_mapping mapping;
};

int herd_board_create(void)
{
    return mapping_create_file();
}

struct herd_board *herd_board_open(int fd)
{
    struct herd_board board;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || !mapping_open(&board.mapping, copy, PROT_READ | PROT_WRITE))
        return NULL;
    return memory_copy(&board, sizeof board);
}

void herd_board_close(struct herd_board *board)
{
    mapping_close(&board->mapping);
    free(board);
}

int herd_board_claim(struct herd_board *board, uint32_t slot)
{
    if (herd_board_release(board, slot) != 0)
        return -1;
    mapping_slot(&board->mapping, slot)->state = HERD_WORKER_STARTING;
    if (slot >= mapping_slots_used(&board->mapping) && slot < HERD_FIRST_NOTIFIER_SLOT)
        __atomic_store_n(&board->mapping.head->slots_used, slot + 1, __ATOMIC_RELEASE);
    return 0;
}

int herd_board_release(struct herd_board *board, uint32_t slot)
{
    if (slot >= HERD_SLOTS)
        return -1;
    uint32_t count = 0;
    struct herd_pool_entry *pools = mapping_pools(&board->mapping, slot, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (!pool_entry_is_nameless(&pools[i]))
            pool_entry_release(pools, count, &pools[i]);
    }

    struct herd_application_entry *applications = mapping_applications(&board->mapping, slot, &count);
    for (uint32_t i = 0; i < count; i++)
        application_entry_release(&applications[i]);

    struct herd_slot *released = mapping_slot(&board->mapping, slot);
    if (released->clients_used >= CLIENTS_WORTH_FREEING)
        fallocate(board->mapping.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  mapping_region_offset(slot) + (off_t)offsetof(struct board_region, clients),
                  (off_t)(HERD_SLOT_CLIENTS * sizeof(struct herd_client_entry)));
    if (released->texts_used > 0)
        fallocate(board->mapping.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  mapping_region_offset(slot) + (off_t)offsetof(struct board_region, texts),
                  (off_t)(HERD_SLOT_TEXTS * sizeof(struct herd_statement_text)));
    released->texts_used = 0;
    memset(released, 0, offsetof(struct herd_slot, pools_used));
    released->clients_used = 0;
    released->servers_used = 0;
    released->clients_served = 0;
    return 0;
}

const struct herd_slot *herd_board_slot(struct herd_board *board, uint32_t slot)
{
    return slot < HERD_SLOTS ? mapping_slot(&board->mapping, slot) : NULL;
}

struct herd_accept_shared *herd_board_accept_shared(struct herd_board *board)
{
    return &board->mapping.head->accept;
}

static uint32_t state_of(const struct herd_slot *slot)
{
    return mark_read(&slot->state, HERD_WORKER_RETIRING);
}

static void add_worker(struct herd_board_totals *totals, const struct herd_slot *slot)
{
    uint32_t state = state_of(slot);
    totals->workers += state != HERD_WORKER_ABSENT;
    totals->starting_workers += state == HERD_WORKER_STARTING;
    totals->spare_workers += state == HERD_WORKER_SPARE;
    totals->full_workers += state == HERD_WORKER_FULL;
    totals->retiring_workers += state == HERD_WORKER_RETIRING;
    totals->clients += slot->clients;
    totals->waiting += slot->waiting;
    totals->pinned += slot->pinned;
    totals->listeners += slot->listeners;
    totals->backlog_bytes += slot->backlog_bytes;
}

static void add_counters(struct herd_board_totals *totals, const struct herd_slot *slot)
{
    totals->queries += slot->queries;
    totals->transactions += slot->transactions;
    totals->logins += slot->logins;
    totals->handovers += slot->handovers;
    totals->moved_clients += slot->moved_clients;
    totals->deliveries += slot->deliveries;
    totals->ended_listeners += slot->ended_listeners;
    totals->pool_wakeups += slot->pool_wakeups;
    totals->pool_empty_wakeups += slot->pool_empty_wakeups;
    add_words(&totals->accept, &slot->accept, sizeof slot->accept);
    add_words(&totals->login, &slot->login, sizeof slot->login);
}

static void add_servers(struct herd_board_totals *totals, struct board_mapping *mapping, uint32_t slot)
{
    uint32_t count = 0;
    const struct herd_pool_entry *pools = mapping_pools(mapping, slot, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (pools[i].in_use) {
            totals->servers += pools[i].servers;
            totals->idle_servers += pools[i].idle_servers;
        }
    }
}

void herd_board_sum(struct herd_board *board, struct herd_board_totals *totals)
{
    memset(totals, 0, sizeof *totals);
    uint32_t slots_used = mapping_slots_used(&board->mapping);
    for (uint32_t index = 0; index < slots_used; index++) {
        const struct herd_slot *slot = mapping_slot(&board->mapping, index);
        add_counters(totals, slot);
        if (index != HERD_KEEPER_SLOT)
            add_worker(totals, slot);
        if (state_of(slot) != HERD_WORKER_ABSENT)
            add_servers(totals, &board->mapping, index);
    }
    for (uint32_t index = HERD_FIRST_NOTIFIER_SLOT; index < HERD_SLOTS; index++) {
        totals->feeds += mapping_slot(&board->mapping, index)->feeds;
        totals->channels += mapping_slot(&board->mapping, index)->channels;
    }
}

static struct herd_pool_key terminated_key(const struct herd_pool_key *shared)
{
    struct herd_pool_key key = *shared;
    key.database[HERD_NAME_SIZE - 1] = '\0';
    key.dbname[HERD_NAME_SIZE - 1] = '\0';
    key.user[HERD_NAME_SIZE - 1] = '\0';
    return key;
}

struct pool_sum {
    struct table_node node;
    struct herd_pool_entry total;
};

static struct herd_pool_entry *total_for(struct table *sums, const struct herd_pool_key *key)
{
    uint64_t hash = hash_bytes(key, sizeof *key, 0);
    TABLE_EACH_MATCH (node, sums, hash) {
        struct pool_sum *sum = CONTAINER_OF(node, struct pool_sum, node);
        if (memcmp(&sum->total.key, key, sizeof *key) == 0)
            return &sum->total;
    }
    if (sums->count >= POOL_KEYS_MAX)
        return NULL;
    struct pool_sum *sum = memory_zeroed(sizeof *sum);
    sum->total.key = *key;
    table_insert(sums, &sum->node, hash);
    return &sum->total;
}

static void add_pool_entry(struct herd_pool_entry *total, const struct herd_pool_entry *entry)
{
    add_words(&total->counters, &entry->counters, sizeof entry->counters);
    if (!entry->in_use)
        return;
    total->in_use++;
    total->clients += entry->clients;
    total->waiting += entry->waiting + entry->pin_waiting + (uint32_t)entry->turn_waiting;
    total->pinned += entry->pinned;
    total->servers += entry->servers;
    total->idle_servers += entry->idle_servers;
    const uint64_t since_ns[] = {entry->waiting_since_ns, entry->pin_waiting_since_ns,
                                 entry->turn_waiting_since_ns};
    for (size_t i = 0; i < COUNT_OF(since_ns); i++) {
        if (since_ns[i] != 0 && (total->waiting_since_ns == 0 || since_ns[i] < total->waiting_since_ns))
            total->waiting_since_ns = since_ns[i];
    }
    if (entry->last_used_ns > total->last_used_ns)
        total->last_used_ns = entry->last_used_ns;
}

uint32_t herd_board_sum_pools(struct herd_board *board, struct herd_pool_entry *rows, uint32_t capacity)
{
    struct table sums = {0};
    uint32_t slots_used = mapping_slots_used(&board->mapping);
    for (uint32_t slot = 0; slot < slots_used; slot++) {
        uint32_t count = 0;
        const struct herd_pool_entry *pools = mapping_pools(&board->mapping, slot, &count);
        for (uint32_t i = 0; i < count; i++) {
            struct herd_pool_key key = terminated_key(&pools[i].key);
            struct herd_pool_entry *total = total_for(&sums, &key);
            if (total != NULL)
                add_pool_entry(total, &pools[i]);
        }
    }

    uint32_t found = 0;
    for (struct table_node *node = table_walk(&sums, NULL); node != NULL; found++) {
        struct pool_sum *sum = CONTAINER_OF(node, struct pool_sum, node);
        if (found < capacity)
            rows[found] = sum->total;
        node = table_walk(&sums, node);
        free(sum);
    }
    table_release(&sums);
    return found;
}

uint32_t herd_board_copy_workers(struct herd_board *board, struct herd_slot_row *rows, uint32_t capacity)
{
    uint32_t found = 0;
    uint32_t slots_used = mapping_slots_used(&board->mapping);
    for (uint32_t index = HERD_KEEPER_SLOT + 1; index < slots_used; index++) {
        const struct herd_slot *slot = mapping_slot(&board->mapping, index);
        uint32_t state = state_of(slot);
        if (state == HERD_WORKER_ABSENT)
            continue;
        if (found < capacity) {
            rows[found] = (struct herd_slot_row){index, *slot};
            rows[found].slot.state = state;
        }
        found++;
    }
    return found;
}

/* A walk over the client or server entries that a filter lets through. */
struct listing {
    struct herd_board_filter filter;
    uint32_t capacity;
    uint32_t matches;

    struct board_mapping *mapping;
    uint32_t next_slot;

    /* Of the slot that it has reached. */
    uint32_t slot;
    uint32_t worker_pid;
    const struct herd_pool_entry *pools;
    uint32_t pool_count;
};

static struct listing listing_start(struct herd_board *board, const struct herd_board_filter *filter,
                                    uint32_t capacity)
{
    struct listing listing = {.capacity = capacity, .mapping = &board->mapping};
    if (filter != NULL)
        listing.filter = *filter;
    return listing;
}

/* Go on to the next slot that the filter lets through. Returns false after the last. */
static bool listing_advance(struct listing *listing)
{
    while (listing->next_slot < mapping_slots_used(listing->mapping)) {
        listing->slot = listing->next_slot++;
        listing->worker_pid = mapping_slot(listing->mapping, listing->slot)->pid;
        listing->pools = mapping_pools(listing->mapping, listing->slot, &listing->pool_count);
        if (listing->filter.worker_pid == 0 || listing->filter.worker_pid == listing->worker_pid)
            return true;
    }
    return false;
}

static const struct herd_pool_key *listing_key(const struct listing *listing, uint32_t pool)
{
    static const struct herd_pool_key none;
    return pool < listing->pool_count ? &listing->pools[pool].key : &none;
}

static bool name_passes(const char *wanted, const char *name)
{
    return wanted[0] == '\0' || strncmp(wanted, name, HERD_NAME_SIZE - 1) == 0;
}

/* Count an entry if it matches, and say whether it gets a row, and which. */
static bool listing_admit(struct listing *listing, uint8_t state, uint64_t client_id, uint32_t pool,
                          uint32_t *row)
{
    const struct herd_board_filter *filter = &listing->filter;
    const struct herd_pool_key *key = listing_key(listing, pool);
    if ((filter->states != 0 && !(filter->states & 1U << state)) ||
        (filter->client_id != 0 && filter->client_id != client_id) ||
        !name_passes(filter->database, key->database) || !name_passes(filter->user, key->user))
        return false;
    uint32_t position = listing->matches++;
    *row = position - filter->skip;
    return position >= filter->skip && *row < listing->capacity;
}

uint32_t herd_board_copy_clients(struct herd_board *board, const struct herd_board_filter *filter,
                                 struct herd_client_row *rows, uint32_t capacity)
{
    struct listing listing = listing_start(board, filter, capacity);
    while (listing_advance(&listing)) {
        uint32_t count = 0;
        const struct herd_client_entry *clients = mapping_clients(&board->mapping, listing.slot, &count);
        for (uint32_t i = 0; i < count; i++) {
            struct herd_client_entry client = clients[i];
            uint32_t row = 0;
            if (client.state == HERD_CLIENT_FREE || client.state > HERD_CLIENT_IDLE_IN_TRANSACTION ||
                (listing.filter.pinned && client.pins == 0) ||
                !listing_admit(&listing, client.state, client.id, client.pool, &row))
                continue;
            client.application_name[HERD_NAME_SIZE - 1] = '\0';
            client.mode = client.mode < HERD_MODE_STATEMENT ? client.mode : HERD_MODE_STATEMENT;
            rows[row] =
                (struct herd_client_row){listing.slot, listing.worker_pid,
                                         terminated_key(listing_key(&listing, client.pool)), client, ""};
            memcpy(rows[row].user,
                   client.has_own_user ? mapping_region(&board->mapping, listing.slot)->client_users[i]
                                       : rows[row].pool.user,
                   HERD_NAME_SIZE - 1);
        }
    }
    return listing.matches;
}

int herd_board_copy_text(struct herd_board *board, const struct herd_client_row *row, char *text)
{
    const struct herd_client_entry *client = &row->client;
    if (row->slot >= HERD_SLOTS || client->query_id == 0 ||
        client->query_index >=
            mark_read(&mapping_slot(&board->mapping, row->slot)->texts_used, HERD_SLOT_TEXTS))
        return -1;
    const struct board_region *region = mapping_region(&board->mapping, row->slot);
    const struct herd_statement_text *entry = region != NULL ? &region->texts[client->query_index] : NULL;
    if (entry == NULL || __atomic_load_n(&entry->id, __ATOMIC_ACQUIRE) != client->query_id)
        return -1;
    size_t size = strnlen(entry->text, HERD_TEXT_SIZE - 1);
    memcpy(text, entry->text, size);
    text[size] = '\0';
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __atomic_load_n(&entry->id, __ATOMIC_RELAXED) == client->query_id ? 0 : -1;
}

uint32_t herd_board_copy_servers(struct herd_board *board, const struct herd_board_filter *filter,
                                 struct herd_server_row *rows, uint32_t capacity)
{
    struct listing listing = listing_start(board, filter, capacity);
    while (listing_advance(&listing)) {
        uint32_t count = 0;
        const struct herd_server_entry *servers = mapping_servers(&board->mapping, listing.slot, &count);
        for (uint32_t i = 0; i < count; i++) {
            struct herd_server_entry server = servers[i];
            uint32_t row = 0;
            if (server.state == HERD_SERVER_FREE || server.state > HERD_SERVER_CLOSING ||
                !listing_admit(&listing, server.state, server.client_id, server.pool, &row))
                continue;
            rows[row] = (struct herd_server_row){listing.slot, listing.worker_pid,
                                                 terminated_key(listing_key(&listing, server.pool)), server};
        }
    }
    return listing.matches;
}

uint32_t herd_board_copy_applications(struct herd_board *board, struct herd_application_row *rows,
                                      uint32_t capacity)
{
    struct listing listing = listing_start(board, NULL, capacity);
    while (listing_advance(&listing)) {
        uint32_t count = 0;
        const struct herd_application_entry *entries =
            mapping_applications(&board->mapping, listing.slot, &count);
        for (uint32_t i = 0; i < count; i++) {
            struct herd_application_entry entry = entries[i];
            uint32_t row = 0;
            if (!listing_admit(&listing, 0, 0, entry.pool, &row))
                continue;
            entry.name[HERD_NAME_SIZE - 1] = '\0';
            rows[row] =
                (struct herd_application_row){terminated_key(listing_key(&listing, entry.pool)), entry};
        }
    }
    return listing.matches;
}
