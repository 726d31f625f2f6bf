/* The header of the PROXY protocol, versions 1 and 2, by which a load balancer names its client. */
#pragma once
#include "base/buffer.h"
#include "pgherd/types.h"

enum {
    PROXY_MAX_SIZE = 4096
};

enum proxy_status {
    PROXY_INCOMPLETE,
    PROXY_ABSENT, /* the input begins with something else */
    PROXY_INVALID,
    PROXY_WHOLE
};

/* If it is whole, `size` is its length, and `peer` is replaced unless the header names no TCP client. */
enum proxy_status proxy_parse(struct bytes input, size_t *size, struct herd_peer *peer);
