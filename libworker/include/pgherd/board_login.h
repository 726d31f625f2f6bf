/* The part of a scoreboard slot that counts logins. Written by the slot's worker. */
#pragma once
#include "pgherd/types.h"

struct herd_login_slot {
    uint64_t empty_connections; /* closed before their first byte, as a load balancer's check is */
    uint64_t failures;          /* refused, whatever the cause */
    uint64_t evictions;         /* of those, to make room for another connection */
    /* Hashes of the names of a client that is being counted against a limit, and is in no pool yet; or 0. */
    uint64_t admitting_database;
    uint64_t admitting_user;
};
