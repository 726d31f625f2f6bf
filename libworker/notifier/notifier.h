/* The process that has the listening connections. See README.md. */
#pragma once
#include <stdint.h>

/* Returns the exit status. */
int notifier_main(uint32_t slot, int supervisor_fd, int board_fd);
