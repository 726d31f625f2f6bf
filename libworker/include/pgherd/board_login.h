/* The part of a scoreboard slot that counts logins. Written by the slot's worker. */
#pragma once
#include "pgherd/types.h"

struct herd_login_slot {
    uint64_t empty_connections; /* closed before their first byte, as a load balancer's check is */
    uint64_t failures;
};
