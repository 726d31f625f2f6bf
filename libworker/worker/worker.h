/* A worker process's loop. */
#pragma once
#include <stdint.h>

/* Serve until retired or orphaned. Returns the exit status. */
int worker_main(uint32_t slot, int supervisor_fd, int board_fd);
