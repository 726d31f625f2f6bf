/* Measuring what accepting costs. */
#pragma once
#include "pgherd/board_reader.h"

/* The empty wake-ups that idle workers below `slot_limit` have had, and not yet put on the board. It reads a
 * file in /proc for each. Add it to a sum that was taken before, and none is counted twice. */
uint64_t herd_count_unseen_wakeups(struct herd_board *board, uint32_t slot_limit);

/* The baseline of `pgherd bench idle`: block in accept(), close, and repeat until the socket is shut down. */
void herd_accept_and_close_all(int listening_fd);
