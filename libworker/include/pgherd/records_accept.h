/* Records of HERD_FAMILY_ACCEPT: the listening sockets, which the supervisor owns, and calls for workers. */
#pragma once
#include "pgherd/types.h"

enum herd_accept_record {
    /* To workers and the keeper. */
    HERD_ORDER_LISTENER = 0x301,      /* herd_listener; fds: as its role says */
    HERD_ORDER_DROP_LISTENER = 0x302, /* herd_listener: close every socket with this id */

    /* To workers. */
    HERD_ORDER_HOLD_BACK =
        0x310, /* herd_token: 1 to take no more clients, so that it runs empty; 0 to go on */
    HERD_ORDER_REST =
        0x311, /* herd_token: 1 to accept only if the others leave a queue standing; 0 to go on */

    /* From workers and the keeper. */
    HERD_EVENT_FEW_SPARES = 0x381
};

enum herd_listener_role {
    HERD_LISTENER_SHARED, /* fd: a socket on which any worker may accept */
    HERD_LISTENER_MEMBER, /* fd: one worker's socket in a SO_REUSEPORT group. The keeper gets them all. */
    /* fds: the reading and the writing end of a socket pair. Whoever finds a connection waiting on a member
     * that its worker cannot serve writes the member's descriptor here, for a spare worker to accept from. */
    HERD_LISTENER_REFERRALS
};

struct herd_listener {
    uint32_t id;   /* of the address */
    uint32_t role; /* enum herd_listener_role */
};
