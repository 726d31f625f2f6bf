/* What the targets that drive a worker's parts over sockets have in common. It also stands in for the clock
 * and for base/random.c, so that an input does the same each time. */
#pragma once
#include "protocol/reader.h"
#include "shared/process.h"

/* An input is a series of these: a byte for the verb and its argument, two for a length, and the data. */
struct move {
    unsigned verb;     /* 0 to 7 */
    unsigned argument; /* 0 to 31 */
    struct bytes data;
};

bool rig_next_move(struct reader *script, struct move *move);

void rig_pass_time(uint64_t duration_ns);

/* From a seed of 0, every random byte is 0, so that an input can hold a valid SCRAM proof. */
void rig_seed_random(uint64_t seed);

/* A descriptor of the snapshot that fuzz/snapshots.py wrote under this name. */
int rig_open_snapshot(const char *name);

/* Listen on loopback, and make that the address of every backend in the snapshot. */
int rig_listen_as_backends(int snapshot_fd);

void rig_discard_log(void);

/* The far end of a connection, or -1. */
void rig_send(int fd, struct bytes data);
void rig_hang_up(int *fd);

/* Returns the near end. */
int rig_connect(int *far_end);

/* Turn the loop without sleeping, until it has nothing to do. `between` runs after each turn. */
void rig_settle(struct loop *loop, void (*between)(void));
