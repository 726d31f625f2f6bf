/* When a server connection has grown too old. */
#pragma once
#include "base/random.h"

/* Up to a tenth early, so that connections opened together are not all closed together. 0 stands for never.
 */
static inline uint64_t lifetime_end(uint64_t now_ns, uint64_t lifetime_ns)
{
    return lifetime_ns == 0 ? 0 : now_ns + lifetime_ns - random_u64() % (lifetime_ns / 10 + 1);
}
