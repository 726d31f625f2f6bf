#include "pool/escort.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pool/pins.h"

struct escort {
    struct watch watch;
    struct loop *loop;
    struct server *server;
    bool has_pin_permit;
};

void escort_free(struct escort *escort)
{
    loop_unwatch(escort->loop, &escort->watch);
    close(escort->watch.fd);
    free(escort);
}

static void on_far_end_closed(struct watch *watch, uint32_t events)
{
    (void)events;
    struct escort *escort = CONTAINER_OF(watch, struct escort, watch);
    if (escort->has_pin_permit)
        pins_give_up(escort->server->pool);
    /* BUSY, because a Terminate would reach a session that another worker is using. */
    server_close(escort->server, HERD_LEASE_SENT_AWAY | HERD_LEASE_BUSY);
    escort_free(escort);
}

struct escort *escort_create(struct loop *loop, int *far_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return NULL;
    struct escort *escort = memory_zeroed(sizeof *escort);
    *escort = (struct escort){.watch = {ends[0], on_far_end_closed}, .loop = loop};
    if (!loop_watch(loop, &escort->watch, EPOLLRDHUP)) {
        close(ends[0]);
        close(ends[1]);
        free(escort);
        return NULL;
    }
    *far_end = ends[1];
    return escort;
}

/* What the server says from now on is for its new holder. */
static void leave_unread(void *holder)
{
    (void)holder;
}

void escort_begin(struct escort *escort, struct server *server, bool has_pin_permit)
{
    escort->server = server;
    escort->has_pin_permit = has_pin_permit;
    server->holder = escort;
    server->holder_ready = leave_unread;
    server->holder_wake = leave_unread;
    server->stream.shared = true;
    server_show(server, HERD_SERVER_FREE, 0); /* its new holder lists it */
}

void escort_relieve(struct server *server, int far_end)
{
    server->lease.moves++;
    struct record record = {.type = HERD_LEASE_HOLDING,
                            .body = BODY_OF(server->lease),
                            .fds = {server->stream.watch.fd, far_end},
                            .fd_count = 2};
    /* If the keeper is gone, the next one waits for this worker to declare its leases. */
    mailbox_send(server->pool->pools->keeper, &record);
}
