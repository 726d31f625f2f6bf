/* What a freshly forked process does before it becomes a worker or the keeper. */
#pragma once
#include <stdint.h>

/* Close every descriptor from `first` up. */
void close_descriptors_from(int first);

_Noreturn void child_run(uint32_t slot, int supervisor_fd, int board_fd);
