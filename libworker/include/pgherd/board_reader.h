/* The supervisor's view of the scoreboard. Workers are not trusted: every index and count is checked, every
 * name that comes out is terminated (in any encoding), and every state is one of its enum's values.
 * One thread at a time may use a `struct herd_board`. */
#pragma once
#include "pgherd/board.h"

struct herd_board;

/* A new, empty scoreboard: a descriptor, or -1 with errno set. */
int herd_board_create(void);

/* The descriptor stays the caller's. Returns NULL with errno set; EPROTO says that the board is of a release
 * with another layout. */
struct herd_board *herd_board_open(int fd);
void herd_board_close(struct herd_board *board);

/* Mark a slot STARTING, before its process is forked. Low slots keep the scans short.
 * These two return 0, or -1 if there is no such slot. */
int herd_board_claim(struct herd_board *board, uint32_t slot);

/* The slot's process has exited: zero its gauges and free its entries. Its counters stay. */
int herd_board_release(struct herd_board *board, uint32_t slot);

/* In place, to be read only, and unchecked. The slot is NULL if there is none such. */
const struct herd_slot *herd_board_slot(struct herd_board *board, uint32_t slot);
struct herd_accept_shared *herd_board_accept_shared(struct herd_board *board);

struct herd_board_totals {
    uint64_t workers; /* gauges; the keeper is no worker */
    uint64_t starting_workers;
    uint64_t spare_workers;
    uint64_t full_workers;
    uint64_t retiring_workers;
    uint64_t clients;
    uint64_t waiting;
    uint64_t pinned;
    uint64_t listeners;
    uint64_t backlog_bytes;
    uint64_t feeds;
    uint64_t channels;
    uint64_t servers;
    uint64_t idle_servers;

    uint64_t queries; /* counters, over every slot that has ever had a process */
    uint64_t transactions;
    uint64_t logins;
    uint64_t handovers;
    uint64_t moved_clients;
    uint64_t deliveries;
    uint64_t ended_listeners;
    uint64_t pool_wakeups;
    uint64_t pool_empty_wakeups;

    struct herd_accept_slot accept; /* these two are summed as arrays of uint64_t */
    struct herd_login_slot login;
};

void herd_board_sum(struct herd_board *board, struct herd_board_totals *totals);

/* The functions below fill at most `capacity` rows, and return how many there are in all. */

/* One row for each pool key, in no order. Counters include the entries that are no longer in use; `in_use`
 * counts the processes that have the pool now, `waiting_since_ns` is the earliest and `last_used_ns` the
 * latest. A row with a key of zeros has the counters of keys that have been forgotten. */
uint32_t herd_board_sum_pools(struct herd_board *board, struct herd_pool_entry *rows, uint32_t capacity);

struct herd_slot_row {
    uint32_t index;
    struct herd_slot slot;
};

/* The slots that have a worker, in order. */
uint32_t herd_board_copy_workers(struct herd_board *board, struct herd_slot_row *rows, uint32_t capacity);

/* Which clients or servers to list. A field of zeros lets all through. */
struct herd_board_filter {
    uint32_t skip;       /* leave out this many of the first matches; they still count */
    uint32_t states;     /* a set of `1 << state` */
    uint32_t worker_pid; /* of the process that holds it */
    uint32_t pinned;     /* only clients with pins */
    uint64_t client_id;
    char database[HERD_NAME_SIZE];
    char user[HERD_NAME_SIZE];
};

struct herd_client_row {
    uint32_t slot;
    uint32_t worker_pid;
    struct herd_pool_key pool; /* zeros if the entry names none */
    struct herd_client_entry client;
    char user[HERD_NAME_SIZE]; /* as it logged in */
};

/* Copy the text of a client's statement into HERD_TEXT_SIZE bytes. Returns 0, or -1 if it is gone. */
int herd_board_copy_text(struct herd_board *board, const struct herd_client_row *row, char *text);

struct herd_server_row {
    uint32_t slot;
    uint32_t worker_pid;
    struct herd_pool_key pool;
    struct herd_server_entry server;
};

/* In order of slot, then entry. `filter` may be NULL. */
uint32_t herd_board_copy_clients(struct herd_board *board, const struct herd_board_filter *filter,
                                 struct herd_client_row *rows, uint32_t capacity);
uint32_t herd_board_copy_servers(struct herd_board *board, const struct herd_board_filter *filter,
                                 struct herd_server_row *rows, uint32_t capacity);

struct herd_application_row {
    struct herd_pool_key pool;
    struct herd_application_entry application;
};

/* One row for each entry of each slot, so a name can come many times. */
uint32_t herd_board_copy_applications(struct herd_board *board, struct herd_application_row *rows,
                                      uint32_t capacity);
