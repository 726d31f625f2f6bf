#include "pool/transfer_guard.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pool/pins.h"
#include "pool/turns.h"

struct transfer_guard {
    struct watch watch;
    struct loop *loop;
    struct server *server;
    bool has_pin_permit;
};

void transfer_guard_free(struct transfer_guard *guard)
{
    loop_unwatch(guard->loop, &guard->watch);
    close(guard->watch.fd);
    free(guard);
}

static void on_far_end_closed(struct watch *watch, uint32_t events)
{
    (void)events;
    struct transfer_guard *guard = CONTAINER_OF(watch, struct transfer_guard, watch);
    if (guard->has_pin_permit)
        pins_give_up(guard->server->pool);
    turns_end_use(guard->server);
    /* BUSY, because a Terminate would reach a session that another worker is using. */
    server_close(guard->server, HERD_LEASE_SENT_AWAY | HERD_LEASE_BUSY);
    transfer_guard_free(guard);
}

struct transfer_guard *transfer_guard_create(struct loop *loop, int *far_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return NULL;
    struct transfer_guard *guard = memory_zeroed(sizeof *guard);
    *guard = (struct transfer_guard){.watch = {ends[0], on_far_end_closed}, .loop = loop};
    if (!loop_watch(loop, &guard->watch, EPOLLRDHUP)) {
        close(ends[0]);
        close(ends[1]);
        free(guard);
        return NULL;
    }
    *far_end = ends[1];
    return guard;
}

/* What the server says from now on is for its new holder. */
static void leave_unread(void *holder)
{
    (void)holder;
}

void transfer_guard_begin(struct transfer_guard *guard, struct server *server, bool has_pin_permit)
{
    guard->server = server;
    guard->has_pin_permit = has_pin_permit;
    server->holder = guard;
    server->holder_ready = leave_unread;
    server->holder_wake = leave_unread;
    server->stream.shared = true;
    server_show(server, HERD_SERVER_FREE, 0); /* its new holder lists it */
}

void transfer_guard_relieve(struct server *server, int far_end)
{
    if (server->user != NULL && application_is_metered(server->user))
        turns_report(server->user);
    server->lease.moves++;
    struct record record = {.type = HERD_LEASE_HOLDING,
                            .body = BODY_OF(server->lease),
                            .fds = {server->stream.watch.fd, far_end},
                            .fd_count = 2};
    /* If the keeper is gone, the next one waits for this worker to declare its leases. */
    mailbox_send(server->pool->pools->keeper, &record);
}
