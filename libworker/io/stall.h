/* Telling a peer that reads nothing from one that is gone.
 *
 * TCP_USER_TIMEOUT ends a connection whose peer keeps its window shut for that long, although the peer
 * answers every probe. So the option is lifted while data waits for the window, and its job is done here
 * meanwhile. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Lift or restore the option of any socket, or shut the socket down if its peer is gone. `lifted_ms` starts
 * as 0, and holds the option's value while that is lifted. Returns whether the socket must be reviewed again,
 * because the kernel has data for the peer. */
bool stall_review(int fd, uint32_t *lifted_ms);
