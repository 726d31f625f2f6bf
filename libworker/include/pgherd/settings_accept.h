/* The part of a settings snapshot that says who accepts connections. */
#pragma once
#include "pgherd/types.h"

/* There is no `auto` here: the supervisor has made its choice. */
enum herd_accept_strategy {
    HERD_ACCEPT_EXCLUSIVE,
    HERD_ACCEPT_HERD,
    HERD_ACCEPT_SERIAL,
    HERD_ACCEPT_LIFO,
    HERD_ACCEPT_REUSEPORT,
    HERD_ACCEPT_PLUGIN
};

struct herd_accept_settings {
    uint32_t clients_per_worker; /* 0: no limit */
    uint32_t max_clients;        /* over all workers; 0: no limit */
    uint32_t max_workers;
    uint32_t strategy;     /* enum herd_accept_strategy */
    herd_text plugin_path; /* of HERD_ACCEPT_PLUGIN */
    uint32_t wake_all;     /* a free token is offered to every waiter */
    uint32_t refuse_when_full;
    uint32_t spread_clients; /* a worker with more than its share leaves new clients to the others */
    uint32_t few_spares;     /* with fewer spare workers than this, tell the supervisor */
};
