#include "keeper/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "keeper/interrupt.h"
#include "keeper/members.h"
#include "keeper/pools.h"
#include "protocol/writer.h"

enum {
    DRAIN_BYTES = 65536,
    CANCELS_BEFORE_WARNING = 10
};

/* Most leases leave the stock at once, and watching costs two system calls. */
static const uint64_t WATCH_AFTER_NS = 2 * MILLISECOND;

/* A backend that was idle has gone by then, and is spared the cancel. */
static const uint64_t FIRST_CANCEL_NS = 5 * MILLISECOND;
static const uint64_t RESET_ARRIVES_NS = 20 * MILLISECOND;
static const uint64_t CANCEL_INTERVAL_NS = SECOND;

/* For what the keeper cannot see: a backend whose socket it never got, or a home passing on a Terminate. */
static const uint64_t GRACE_NS = 100 * MILLISECOND;

struct server_socket {
    struct keeper *keeper;
    struct lease *lease;
    int fd;          /* -1 if there is none */
    int stand_in_fd; /* of a relayed lease */
    bool lost;       /* a descriptor was sent, but the keeper had no room for it */
    bool is_pipelined;
    bool deposited; /* the supervisor has a duplicate, for the next keeper */

    uint8_t *state; /* as last returned */
    size_t state_size;
    size_t state_capacity;
    struct herd_server_entry *entry; /* while stocked or closing */

    struct watch watch; /* on one of the two descriptors, or -1 */
    struct timer timer;
    struct interrupt interrupt;
    uint32_t cancels;
};

static struct server_socket *socket_of(struct keeper *keeper, struct lease *lease)
{
    if (lease->attachment == NULL) {
        struct server_socket *server = memory_zeroed(sizeof *server);
        *server = (struct server_socket){
            .keeper = keeper, .lease = lease, .fd = -1, .stand_in_fd = -1, .watch.fd = -1};
        interrupt_init(&server->interrupt, &keeper->process.loop);
        lease->attachment = server;
    }
    return lease->attachment;
}

static struct loop *loop_of(const struct server_socket *server)
{
    return &server->keeper->process.loop;
}

static void replace_fd(int *place, int fd)
{
    if (*place >= 0)
        close(*place);
    *place = fd;
}

/* The descriptor through which the server is spoken to, or -1 if the keeper has none that it could use. */
static int plain_fd(const struct server_socket *server)
{
    uint32_t flags = server->lease->terms.flags;
    if (flags & HERD_LEASE_RELAYED)
        return server->stand_in_fd;
    return (flags & HERD_LEASE_TLS) ? -1 : server->fd;
}

static void call_after(struct server_socket *server, uint64_t delay_ns, void (*expired)(struct timer *))
{
    server->timer.expired = expired;
    timer_start(loop_of(server), &server->timer, loop_of(server)->now_ns + delay_ns);
}

static bool start_watching(struct server_socket *server, struct watch watch, uint32_t events)
{
    server->watch = watch;
    if (!loop_watch(loop_of(server), &server->watch, events))
        server->watch.fd = -1;
    return server->watch.fd >= 0;
}

static void stop_waiting(struct server_socket *server)
{
    timer_stop(loop_of(server), &server->timer);
    if (server->watch.fd >= 0)
        loop_unwatch(loop_of(server), &server->watch);
    server->watch.fd = -1;
}

/* HERD_SERVER_FREE takes it off the board. */
static void show(struct server_socket *server, enum herd_server_state state)
{
    struct board *board = server->keeper->process.board;
    const struct herd_lease *terms = &server->lease->terms;
    if (server->entry != NULL)
        board_free_server(board, server->entry);
    server->entry = NULL;
    const struct herd_pool_entry *pool =
        state != HERD_SERVER_FREE ? pool_board_entry(server->keeper, server->lease->account) : NULL;
    if (pool != NULL)
        server->entry = board_take_server(board);
    if (server->entry != NULL)
        *server->entry = (struct herd_server_entry){
            .since_ns = state == HERD_SERVER_IDLE ? terms->idle_since_ns : loop_of(server)->now_ns,
            .opened_ns = terms->opened_ns,
            .pid = terms->server_pid,
            .pool = board_pool_index(board, pool),
            .state = (uint8_t)state,
            .tls = (terms->flags & HERD_LEASE_TLS) != 0,
            .relayed = (terms->flags & HERD_LEASE_RELAYED) != 0};
}

void socket_keep(struct keeper *keeper, struct lease *lease, struct record *record)
{
    struct server_socket *server = socket_of(keeper, lease);
    if (lease->state == LEASE_STOCKED || lease->state == LEASE_CLOSING)
        return;
    replace_fd(&server->fd, record_take_fd(record, 0));
    server->lost = record->fds_lost;
}

void socket_keep_stand_in(struct keeper *keeper, struct lease *lease, struct record *record)
{
    if (record->fd_count > 0)
        replace_fd(&socket_of(keeper, lease)->stand_in_fd, record_take_fd(record, 0));
}

void socket_note_pipelining(struct keeper *keeper, struct lease *lease, bool is_pipelined)
{
    socket_of(keeper, lease)->is_pipelined = is_pipelined;
}

void socket_inherit(struct keeper *keeper, struct record *order)
{
    struct herd_lease terms;
    record_read_body(order, &terms, sizeof terms);
    struct lease *lease = ledger_inherit(keeper_ledger(keeper), &terms);
    if (lease == NULL) {
        mailbox_post_token(&keeper->process.supervisor, HERD_EVENT_LINGERING_ENDED, terms.id);
        return;
    }
    socket_keep(keeper, lease, order);
    socket_of(keeper, lease)->deposited = true;
    ledger_lease_lingers(lease);
}

/* No worker would declare a closing lease to the next keeper, and its backend may outlive this one. */
static void deposit(struct server_socket *server)
{
    struct record record = {.type = HERD_EVENT_LINGERING,
                            .body = BODY_OF(server->lease->terms),
                            .fds = {server->fd},
                            .fd_count = 1};
    if (!server->deposited)
        server->deposited = mailbox_send(&server->keeper->process.supervisor, &record);
}

static void on_stock_hang_up(struct watch *watch, uint32_t events)
{
    (void)events;
    struct server_socket *server = CONTAINER_OF(watch, struct server_socket, watch);
    keeper_ledger(server->keeper);
    ledger_lease_spoiled(server->lease);
}

/* Input alone is no sign of death: a ParameterStatus or a notice waits in the socket for the next holder. */
static void watch_stock(struct timer *timer)
{
    struct server_socket *server = CONTAINER_OF(timer, struct server_socket, timer);
    if (!start_watching(server, (struct watch){plain_fd(server), on_stock_hang_up}, EPOLLRDHUP))
        on_stock_hang_up(&server->watch, 0);
}

void socket_stock(struct keeper *keeper, struct lease *lease, struct bytes state)
{
    struct server_socket *server = socket_of(keeper, lease);
    if (plain_fd(server) < 0) {
        ledger_lease_spoiled(lease);
        return;
    }
    if (state.size > server->state_capacity) {
        server->state = memory_resize(server->state, state.size);
        server->state_capacity = state.size;
    }
    if (state.size > 0)
        memcpy(server->state, state.data, state.size);
    server->state_size = state.size;
    show(server, HERD_SERVER_IDLE);
    call_after(server, WATCH_AFTER_NS, watch_stock);
}

void socket_grant(struct keeper *keeper, struct lease *lease, const struct herd_lease *terms)
{
    struct member *member = member_of(lease->share->holder);
    struct record grant = {.type = HERD_LEASE_GRANT_BUDGET, .body = BODY_OF(*terms)};
    if (lease->state == LEASE_OPENING) {
        member_send(member, &grant);
        return;
    }
    struct server_socket *server = socket_of(keeper, lease);
    stop_waiting(server);
    show(server, HERD_SERVER_FREE);
    bool goes_home = server->stand_in_fd >= 0 && !(terms->flags & HERD_LEASE_RELAYED);
    grant.type = HERD_LEASE_GRANT_SERVER;
    grant.tail = (struct bytes){server->state, server->state_size};
    grant.fds[0] = plain_fd(server);
    grant.fd_count = goes_home ? 0 : 1;
    member_send(member, &grant);
    if (goes_home)
        replace_fd(&server->stand_in_fd, -1);
}

static void end(struct server_socket *server)
{
    stop_waiting(server);
    interrupt_stop(&server->interrupt);
    show(server, HERD_SERVER_FREE);
    /* A relayed lease's home still has the socket open, and learns from this that the lease is over. */
    if (server->fd >= 0)
        shutdown(server->fd, SHUT_RDWR);
    replace_fd(&server->fd, -1);
    if (server->deposited)
        mailbox_post_token(&server->keeper->process.supervisor, HERD_EVENT_LINGERING_ENDED,
                           server->lease->terms.id);
    keeper_ledger(server->keeper);
    ledger_lease_ended(server->lease);
    free(server->state);
    free(server);
}

static void end_unseen(struct timer *timer)
{
    end(CONTAINER_OF(timer, struct server_socket, timer));
}

/* Unread, the server's output would block it for ever. */
static void drain(struct watch *watch, uint32_t events)
{
    (void)events;
    static uint8_t discarded[DRAIN_BYTES];
    ssize_t size = recv(watch->fd, discarded, sizeof discarded, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        end(CONTAINER_OF(watch, struct server_socket, watch));
}

/* The backend has been given up for dead, so its end of file may never come. */
static bool is_aborted(const struct lease *lease)
{
    uint64_t begun_ns = lease->terms.opened_ns != 0 ? lease->terms.opened_ns : lease->granted_ns;
    return begun_ns < lease->account->rules.abort_before_ns;
}

/* Repeated, because a cancel that comes between two statements of a pipeline hits neither. */
static void press(struct timer *timer)
{
    struct server_socket *server = CONTAINER_OF(timer, struct server_socket, timer);
    const struct herd_lease *terms = &server->lease->terms;
    if (is_aborted(server->lease)) {
        end(server);
        return;
    }
    deposit(server);
    shutdown(server->fd, SHUT_WR);
    if (terms->server_pid != 0)
        interrupt_start(&server->interrupt, terms);
    if (++server->cancels == CANCELS_BEFORE_WARNING && terms->server_pid != 0)
        LOG_WARNING("server process %u ignores cancel requests, and counts against pool.size until it exits; "
                    "pg_terminate_backend(%u) may end it",
                    terms->server_pid, terms->server_pid);
    call_after(server, CANCEL_INTERVAL_NS, press);
}

static void press_unseen(struct timer *timer)
{
    struct server_socket *server = CONTAINER_OF(timer, struct server_socket, timer);
    interrupt_start(&server->interrupt, &server->lease->terms);
    call_after(server, GRACE_NS, end_unseen);
}

/* A cancel ends one transaction of a pipeline, and lets the next commit. On a connection that has been reset,
 * the server cannot send the error, and so exits. But its end can then no longer be seen. */
static void reset_and_cancel(struct server_socket *server)
{
    if (connect(server->fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) != 0)
        shutdown(server->fd, SHUT_RDWR); /* which does as much for a Unix socket */
    call_after(server, RESET_ARRIVES_NS, press_unseen);
}

static void say_goodbye(int fd)
{
    struct buffer terminate = {0};
    write_header(&terminate, 'X', 0);
    send(fd, buffer_data(&terminate), buffer_size(&terminate), MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_release(&terminate);
}

/* With no duplicate to shut down, the keeper has no other way to tell a home that its lease is over. */
static void close_at_home(const struct lease *lease)
{
    struct herd_lease terms = lease->terms;
    terms.flags |= HERD_LEASE_LENT;
    member_send(member_of(lease->home->holder),
                &(struct record){.type = HERD_LEASE_RETIRE, .body = BODY_OF(terms)});
}

void socket_close(struct keeper *keeper, struct lease *lease, enum closing_manner manner)
{
    struct server_socket *server = socket_of(keeper, lease);
    bool relayed = (lease->terms.flags & HERD_LEASE_RELAYED) != 0;
    stop_waiting(server);
    show(server, HERD_SERVER_CLOSING);
    if (manner == CLOSE_IDLE && plain_fd(server) >= 0)
        say_goodbye(plain_fd(server));
    replace_fd(&server->stand_in_fd, -1);
    if (server->fd < 0 && lease->home != NULL)
        close_at_home(lease);

    if (manner == CLOSE_BUSY && server->is_pipelined && server->fd >= 0 && !is_aborted(lease)) {
        reset_and_cancel(server);
    } else if (server->fd < 0 || is_aborted(lease) ||
               !start_watching(server, (struct watch){server->fd, drain}, EPOLLIN)) {
        bool connected = server->lost || lease->terms.server_pid != 0;
        if (manner == CLOSE_BUSY && lease->terms.server_pid != 0)
            interrupt_start(&server->interrupt, &lease->terms);
        call_after(server, connected && !is_aborted(lease) ? GRACE_NS : 0, end_unseen);
    } else if (relayed && manner != CLOSE_BUSY) {
        call_after(server, GRACE_NS, press);
    } else {
        shutdown(server->fd, SHUT_WR);
        call_after(server, manner == CLOSE_BUSY ? FIRST_CANCEL_NS : CANCEL_INTERVAL_NS, press);
    }
}
