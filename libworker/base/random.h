/* Unpredictable bytes from the kernel, fetched in batches. The fork server must not call these: its
 * children would inherit the batch. */
#pragma once
#include <stddef.h>
#include <stdint.h>

void random_fill(void *target, size_t size);
uint64_t random_u64(void);
