/* Several reads or writes in one system call, through io_uring. None of them waits, and all are over when the
 * call returns: nothing is ever in flight, so sockets can be closed and handed over as if there were no ring.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

enum {
    RING_SIZE = 64
};

enum ring_direction {
    RING_RECEIVE,
    RING_SEND
};

struct ring_transfer {
    int fd;
    uint8_t *data;
    uint32_t size;
    uint32_t done; /* set by ring_run(); 0 if it would block, failed or met the end: an ordinary call tells
                      which */
};

struct ring;

/* NULL, with errno set, if the kernel is older than 6.1 or forbids io_uring. */
MUST_CHECK struct ring *ring_open(void);
void ring_close(struct ring *ring);

/* At most RING_SIZE transfers, each on a different socket. */
void ring_run(struct ring *ring, enum ring_direction direction, struct ring_transfer *transfers,
              size_t count);
