/* Gives Python a function that is inline. */
#include "pool/lifetime.h"

uint64_t expiry_at(uint64_t now_ns, uint64_t lifetime_ns)
{
    return lifetime_end(now_ns, lifetime_ns);
}
