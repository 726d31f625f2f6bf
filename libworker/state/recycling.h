/* Blocks for what each Parse makes and the next one ends, so that a stream of them allocates nothing. A
 * buffer's block would not do: an idle client keeps its last statement, which is mostly far smaller. */
#pragma once
#include <stddef.h>

/* Not zeroed. */
__attribute__((returns_nonnull)) void *recycling_take(size_t size);

/* `size` is what the block was taken with. */
void recycling_give(void *block, size_t size);
