/* The listening sockets that a process has been given, and taking connections from them.
 *
 * A connection stays in the kernel's queue until someone with room accepts it, so none is lost with a
 * process. That is why a worker that cannot serve its own SO_REUSEPORT socket refers the socket to the
 * others, rather than accepting and passing the connection on. */
#pragma once
#include "pgherd/records_accept.h"
#include "shared/process.h"

struct listeners;

struct listener {
    struct watch watch;
    struct listeners *set;
    uint32_t id;
    enum herd_listener_role role;
    uint32_t events;       /* that it is watched for; 0 while it is not */
    uint32_t ready_streak; /* for the owner: how many times running it was found ready */
    uint64_t ready_turn;
};

struct listeners {
    struct loop *loop;
    void (*ready)(struct listener *listener);
    struct listener **items;
    size_t count;
    int referral_fd; /* the writing end, or -1 */
};

void listeners_init(struct listeners *set, struct loop *loop, void (*ready)(struct listener *));

/* Carry out ORDER_LISTENER or ORDER_DROP_LISTENER. A new socket is not watched. */
void listeners_handle(struct listeners *set, struct record *order);
void listeners_close(struct listeners *set);

/* Watch for exactly these epoll events, or with 0 not at all. */
void listener_watch(struct listener *listener, uint32_t events);

bool listener_has_connection(const struct listener *listener);

enum accept_result {
    ACCEPT_TAKEN,
    ACCEPT_NOTHING,
    ACCEPT_STARVED /* of descriptors or memory. It has been logged, and trying again at once would spin. */
};

enum accept_result listener_accept(struct listener *listener, int *fd, struct herd_peer *peer);

/* Ask any spare worker to accept from this member. It may come to nothing; the watchdog then asks again. */
void listener_refer(const struct listener *member);
