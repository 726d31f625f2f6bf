/* Measuring what accepting costs. */
#pragma once
#include "pgherd/board_reader.h"

/* What the kernel last said of the idle worker in one slot. The functions take one for each of HERD_SLOTS. */
struct herd_sighting {
    uint32_t pid;
    uint64_t idle_from_switch;
    uint64_t wakeups;
};

/* Renew the sightings of `count` slots from `first` on, going round at `slot_limit`. It reads a file in /proc
 * for each idle worker. */
void herd_sight_idle_workers(struct herd_board *board, struct herd_sighting *sightings, uint32_t first,
                             uint32_t count, uint32_t slot_limit);

/* The empty wake-ups that were sighted below `slot_limit`, and are not on the board yet. Add it to a sum that
 * was taken before, and none is counted twice. */
uint64_t herd_count_unseen_wakeups(struct herd_board *board, const struct herd_sighting *sightings,
                                   uint32_t slot_limit);

/* The baseline of `pgherd bench idle`: block in accept(), close, and repeat until the socket is shut down. */
void herd_accept_and_close_all(int listening_fd);
