/* A process's view of the scoreboard (pgherd/board.h), and the entries of its own slot. */
#pragma once
#include <stdbool.h>

#include "pgherd/board.h"
#include "shared/writes.h"

struct board;

/* Map the board for the process of `slot`, which may write to that slot alone. Takes `fd` over.
 * Returns NULL, having logged why, on failure. */
struct board *board_attach(int fd, uint32_t slot);
void board_detach(struct board *board);

uint32_t board_own_index(const struct board *board);
struct herd_slot *board_slot(struct board *board, uint32_t slot);
struct herd_accept_shared *board_accept_shared(struct board *board);
struct writes *board_writes(struct board *board);

/* The name that a client logged in under. Set it again whenever the entry's pool changes. */
const char *board_client_user(const struct board *board, const struct herd_client_entry *entry);
void board_set_client_user(struct board *board, struct herd_client_entry *entry, const char *user);

/* No slot at or past this has ever had a process. */
uint32_t board_slots_used(const struct board *board);

/* Another slot's entries, mapped at first use. `count` is bounds-checked, and 0 if they cannot be mapped. */
const struct herd_pool_entry *board_pools(struct board *board, uint32_t slot, uint32_t *count);
const struct herd_client_entry *board_clients(struct board *board, uint32_t slot, uint32_t *count);
bool board_client_is_user(struct board *board, uint32_t slot, uint32_t index, const char *user);
const struct herd_server_entry *board_servers(struct board *board, uint32_t slot, uint32_t *count);
const struct herd_application_entry *board_applications(struct board *board, uint32_t slot, uint32_t *count);

/* Entries of one's own slot. Taking returns NULL when all are in use. A client or server entry comes zeroed;
 * a pool entry comes with zeroed gauges, and with its counters if its key has served here before. */
struct herd_pool_entry *board_take_pool(struct board *board, const struct herd_pool_key *key);
struct herd_client_entry *board_take_client(struct board *board);
struct herd_server_entry *board_take_server(struct board *board);
void board_free_pool(struct board *board, struct herd_pool_entry *entry);
void board_free_client(struct board *board, struct herd_client_entry *entry);
void board_free_server(struct board *board, struct herd_server_entry *entry);
uint32_t board_pool_index(const struct board *board, const struct herd_pool_entry *entry);

/* Likewise, with its counters if this name has served that pool before. `name` is padded with zeros. */
struct herd_application_entry *board_take_application(struct board *board, uint32_t pool, const char *name);
void board_free_application(struct herd_application_entry *entry);

/* Its server time so far, with that of the uses that have not ended. */
static inline uint64_t application_server_ns(const struct herd_application_entry *entry, uint64_t now_ns)
{
    return entry->server_ns + entry->servers * (now_ns > entry->changed_ns ? now_ns - entry->changed_ns : 0);
}
/* Texts go by index, which is HERD_SLOT_TEXTS when all are in use. */
uint32_t board_take_text(struct board *board);
struct herd_statement_text *board_text(struct board *board, uint32_t index);
void board_free_text(struct board *board, uint32_t index);

static inline void histogram_add(struct herd_histogram *histogram, uint64_t duration_ns)
{
    uint64_t scaled = duration_ns >> HERD_HISTOGRAM_FIRST_BIT;
    int bucket = scaled == 0 ? 0 : 64 - __builtin_clzll(scaled);
    histogram->buckets[bucket < HERD_HISTOGRAM_BUCKETS ? bucket : HERD_HISTOGRAM_BUCKETS - 1]++;
    histogram->sum_ns += duration_ns;
}
