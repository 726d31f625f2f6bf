#include "accept/listeners.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* A message of one byte and one descriptor. */
struct referral {
    struct msghdr message;
    struct iovec part;
    uint8_t byte;
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

static void on_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    listener->set->ready(listener);
}

void listeners_init(struct listeners *set, struct loop *loop, void (*ready)(struct listener *))
{
    *set = (struct listeners){.loop = loop, .ready = ready, .referral_fd = -1};
}

void listener_watch(struct listener *listener, uint32_t events)
{
    if (listener->events == events)
        return;
    /* A watch with EPOLLEXCLUSIVE cannot be modified. */
    if (listener->events != 0)
        loop_unwatch(listener->set->loop, &listener->watch);
    listener->events = events != 0 && loop_watch(listener->set->loop, &listener->watch, events) ? events : 0;
}

static void remove_at(struct listeners *set, size_t index)
{
    struct listener *listener = set->items[index];
    set->items[index] = set->items[--set->count];
    if (listener->role == HERD_LISTENER_REFERRALS) {
        close(set->referral_fd);
        set->referral_fd = -1;
    }
    listener_watch(listener, 0);
    close(listener->watch.fd);
    free(listener);
}

static void add(struct listeners *set, const struct herd_listener *given, struct record *order)
{
    if (order->fd_count < (given->role == HERD_LISTENER_REFERRALS ? 2 : 1)) {
        LOG_ERROR("no file descriptor is left for a listening socket; raise the limit (ulimit -n)");
        return;
    }
    if (given->role == HERD_LISTENER_REFERRALS) {
        if (set->referral_fd >= 0)
            return;
        set->referral_fd = record_take_fd(order, 1);
    }
    struct listener *listener = memory_zeroed(sizeof *listener);
    listener->watch = (struct watch){record_take_fd(order, 0), on_ready};
    listener->set = set;
    listener->id = given->id;
    listener->role = (enum herd_listener_role)given->role;
    set->items =
        (struct listener **)memory_resize((void *)set->items, (set->count + 1) * sizeof(struct listener *));
    set->items[set->count++] = listener;
}

void listeners_handle(struct listeners *set, struct record *order)
{
    struct herd_listener given;
    record_read_body(order, &given, sizeof given);
    if (order->type == HERD_ORDER_LISTENER)
        add(set, &given, order);
    if (order->type != HERD_ORDER_DROP_LISTENER)
        return;
    for (size_t index = set->count; index-- > 0;) {
        if (set->items[index]->id == given.id)
            remove_at(set, index);
    }
}

void listeners_close(struct listeners *set)
{
    while (set->count > 0)
        remove_at(set, set->count - 1);
    free((void *)set->items);
    set->items = NULL;
}

static bool is_readable(int fd)
{
    struct pollfd probe = {.fd = fd, .events = POLLIN};
    return poll(&probe, 1, 0) == 1 && (probe.revents & POLLIN) != 0;
}

bool listener_has_connection(const struct listener *listener)
{
    return is_readable(listener->watch.fd);
}

static struct herd_peer peer_of(const union socket_address *address)
{
    struct herd_peer peer = {.family = address->any.sa_family};
    if (peer.family == AF_INET) {
        peer.port = ntohs(address->v4.sin_port);
        memcpy(peer.address, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    } else if (peer.family == AF_INET6) {
        peer.port = ntohs(address->v6.sin6_port);
        /* An inherited socket may serve both families; rules for IPv4 addresses must still match. */
        if (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
            peer.family = AF_INET;
            memcpy(peer.address, &address->v6.sin6_addr.s6_addr[12], sizeof address->v4.sin_addr);
        } else {
            memcpy(peer.address, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
        }
    }
    return peer;
}

static enum accept_result accept_from(int listening_fd, int *fd, struct herd_peer *peer)
{
    union socket_address address = {.v6 = {0}};
    socklen_t size = sizeof address;
    *fd = accept4(listening_fd, &address.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (*fd >= 0) {
        *peer = peer_of(&address);
        return ACCEPT_TAKEN;
    }
    switch (errno) {
    case EMFILE:
    case ENFILE:
        LOG_WARNING("accept() failed: %m; clients wait in the listen queue. "
                    "Raise the limit on open files (ulimit -n, LimitNOFILE) or lower listen.max_clients");
        return ACCEPT_STARVED;
    case ENOBUFS:
    case ENOMEM:
    case EINVAL:
    case EPERM:
    case EACCES:
        LOG_WARNING("accept() failed: %m");
        return ACCEPT_STARVED;
    default: /* another worker was quicker, or the connection has failed already */
        return ACCEPT_NOTHING;
    }
}

static struct msghdr *referral_init(struct referral *referral)
{
    *referral = (struct referral){.part = {&referral->byte, 1}};
    referral->message = (struct msghdr){.msg_iov = &referral->part,
                                        .msg_iovlen = 1,
                                        .msg_control = referral->control,
                                        .msg_controllen = sizeof referral->control};
    return &referral->message;
}

static void refer(const struct listeners *set, int member_fd)
{
    struct referral referral;
    struct cmsghdr *header = CMSG_FIRSTHDR(referral_init(&referral));
    if (header == NULL || set->referral_fd < 0)
        return;
    header->cmsg_len = CMSG_LEN(sizeof member_fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &member_fd, sizeof member_fd);
    sendmsg(set->referral_fd, &referral.message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void listener_refer(const struct listener *member)
{
    refer(member->set, member->watch.fd);
}

static enum accept_result accept_referred(const struct listener *referrals, int *fd, struct herd_peer *peer)
{
    enum accept_result result = ACCEPT_NOTHING;
    /* Referrals go stale when their connection is taken by other means. */
    while (result == ACCEPT_NOTHING) {
        struct referral referral;
        if (recvmsg(referrals->watch.fd, referral_init(&referral), MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0)
            return ACCEPT_NOTHING;
        const struct cmsghdr *header = CMSG_FIRSTHDR(&referral.message);
        int member_fd = -1;
        if (header == NULL || header->cmsg_len != CMSG_LEN(sizeof member_fd))
            return ACCEPT_STARVED;
        memcpy(&member_fd, CMSG_DATA(header), sizeof member_fd);
        result = accept_from(member_fd, fd, peer);
        if (result != ACCEPT_NOTHING && is_readable(member_fd))
            refer(referrals->set, member_fd);
        close(member_fd);
    }
    return result;
}

enum accept_result listener_accept(struct listener *listener, int *fd, struct herd_peer *peer)
{
    if (listener->role == HERD_LISTENER_REFERRALS)
        return accept_referred(listener, fd, peer);
    return accept_from(listener->watch.fd, fd, peer);
}
