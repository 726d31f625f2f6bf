/* The supervisor's count of the wake-ups that workers cannot see. */
#pragma once
#include "pgherd/board_reader.h"

/* The empty wake-ups that idle workers below `slot_limit` have had, and not yet put on the board. It reads a
 * file in /proc for each. Add it to a sum that was taken before, and none is counted twice. */
uint64_t herd_count_unseen_wakeups(struct herd_board *board, uint32_t slot_limit);
