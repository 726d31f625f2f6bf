#include "pool/lending.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "pool/demand.h"

enum {
    /* Relaying this many costs about as much as a login. */
    TRANSACTIONS_PER_LOAN = 200
};

/* The pair's end alone decides nothing: the keeper closes it both to end the lease, when it shuts the real
 * socket down too, and to grant the lease back. */
static void on_spent(struct pump *pump)
{
    if (pump_side_is_spent(&pump->near, &pump->far))
        server_forget(CONTAINER_OF(pump, struct lending, pump)->server);
}

/* On failure the server is still idle. */
static bool lend(struct server *server, struct record *record)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        LOG_WARNING("socketpair() failed, so a TLS server connection is closed rather than lent: %m");
        return false;
    }
    struct stream ours;
    server->lease.flags |= HERD_LEASE_RELAYED;
    record->fds[record->fd_count++] = pair[1];
    bool sent = stream_open(&ours, pool_loop(server->pool), pair[0], NULL) &&
                mailbox_send(server->pool->pools->keeper, record);
    server->lease.flags &= ~(uint32_t)HERD_LEASE_RELAYED;
    close(pair[1]);
    if (!sent) {
        stream_close(&ours);
        return false;
    }
    server->lending = memory_zeroed(sizeof *server->lending);
    server->lending->server = server;
    pump_start(&server->lending->pump, &server->stream, &ours, on_spent);
    server_set_state(server, SERVER_LENT);
    demand_review(server->pool);
    return true;
}

void lending_return(struct server *server)
{
    server->lease.flags &= ~(uint32_t)HERD_LEASE_PIPELINED;
    struct buffer session = {0};
    server_session_write(&server->session, &session);
    struct record record = {
        .type = HERD_LEASE_RETURN, .body = BODY_OF(server->lease), .tail = buffer_bytes(&session)};
    if (!stream_is_plain(&server->stream)) {
        if (server->pool->pools->leaving || !lend(server, &record))
            server_close(server, 0);
    } else if (mailbox_send(server->pool->pools->keeper, &record)) {
        server_forget(server);
    } else {
        server_close(server, 0);
    }
    buffer_release(&session);
}

bool lending_take_back(struct server *server, struct bytes session)
{
    stream_move(&server->stream, &server->lending->pump.near, server_on_ready);
    server_stop_lending(server);
    return server_session_read(&server->session, session);
}

void lending_count_transaction(struct server *server)
{
    if ((server->lease.flags & HERD_LEASE_RELAYED) && ++server->relayed_transactions >= TRANSACTIONS_PER_LOAN)
        server->must_close |= !(server->session.residue & RESIDUE_LASTING);
}

void lending_reclaim(struct server *server)
{
    mailbox_post(server->pool->pools->keeper, HERD_LEASE_RECLAIM, BODY_OF(server->lease));
}

int lending_socket(const struct server *server)
{
    return server->lending->pump.near.watch.fd;
}
