/* The part of a settings snapshot that says who accepts connections. */
#pragma once
#include "pgherd/types.h"

struct herd_accept_settings {
    uint32_t clients_per_worker; /* 0: no limit */
    uint32_t max_clients;        /* over all workers; 0: no limit */
};
