#include "pool/server.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "pool/demand.h"
#include "pool/startup_responses.h"
#include "protocol/frame.h"
#include "protocol/writer.h"

#define TO(state) (1U << SERVER_##state)

/* Besides these moves, a server can be closed in any state, and returned to the keeper when it is idle. */
static const unsigned moves[] = {
    [SERVER_OPENING] = TO(IDLE) | TO(HELD), /* logged in or granted; or it has come with its client */
    [SERVER_IDLE] = TO(HELD) | TO(LENT),    /* taken by a client; or, with TLS, returned */
    [SERVER_HELD] = TO(IDLE),               /* released */
    [SERVER_LENT] = TO(IDLE),               /* granted back */
};

static void count_state(struct server *server, int change)
{
    struct herd_pool_entry *gauges = server->pool->entry;
    if (server->state == SERVER_OPENING)
        server->pool->opening += (uint32_t)change;
    if (server->state == SERVER_IDLE)
        gauges->idle_servers += (uint32_t)change;
    if (server->state != SERVER_LENT)
        gauges->servers += (uint32_t)change;
}

void server_show(struct server *server, enum herd_server_state state, uint64_t client_id)
{
    server->entry->state = (uint8_t)state;
    server->entry->client_id = client_id;
    server->entry->since_ns = pool_now(server->pool);
}

void server_set_state(struct server *server, enum server_state state)
{
    assert(moves[server->state] & 1U << state);
    count_state(server, -1);
    list_remove(&server->idle_link);
    server->state = state;
    count_state(server, 1);
    if (state == SERVER_IDLE) {
        list_prepend(&server->pool->idle, &server->idle_link);
        server->lease.idle_since_ns = pool_now(server->pool);
        server->pool->entry->last_used_ns = server->lease.idle_since_ns;
        server_show(server, HERD_SERVER_IDLE, 0);
    } else if (state == SERVER_LENT) {
        server_show(server, HERD_SERVER_FREE, 0); /* its borrower lists it */
    }
}

void server_show_identity(struct server *server)
{
    server->entry->pid = server->lease.server_pid;
    server->entry->opened_ns = server->lease.opened_ns;
    server->entry->tls = (server->lease.flags & HERD_LEASE_TLS) != 0;
    server->entry->relayed = (server->lease.flags & HERD_LEASE_RELAYED) != 0;
}

static void tell_closed(struct pools *pools, struct herd_lease lease, uint32_t flags, struct bytes error)
{
    lease.flags |= flags;
    mailbox_send(pools->keeper,
                 &(struct record){.type = HERD_LEASE_CLOSED, .body = BODY_OF(lease), .tail = error});
}

struct server *server_create(struct pool *pool, const struct herd_lease *lease)
{
    struct board *board = pool->pools->process->board;
    struct herd_server_entry *entry = board_take_server(board);
    if (entry == NULL) {
        LOG_WARNING("a worker can hold no more than %d server connections; raise workers.max",
                    HERD_SLOT_SERVERS);
        tell_closed(pool->pools, *lease, HERD_LEASE_SERVER_FULL, (struct bytes){0});
        return NULL;
    }
    struct server *server = memory_zeroed(sizeof *server);
    server->stream = (struct stream){.watch.fd = -1, .transport = &plain_transport};
    server->pool = pool;
    server->entry = entry;
    server->connecting_fd = -1;
    server->lease = *lease;
    server->lease.flags &= HERD_LEASE_TLS | HERD_LEASE_RELAYED;
    statement_cache_init(&server->session.statements);
    list_append(&pool->servers, &server->link);
    pool->pools->connections++;
    count_state(server, 1);
    entry->pool = board_pool_index(board, pool->entry);
    server_show(server, HERD_SERVER_OPENING, 0);
    return server;
}

void server_stop_lending(struct server *server)
{
    if (server->lending == NULL)
        return;
    pump_stop(&server->lending->pump);
    free(server->lending);
    server->lending = NULL;
}

void server_forget(struct server *server)
{
    struct pool *pool = server->pool;
    if (server->attempt != NULL)
        connect_abandon(server->attempt);
    server_stop_lending(server);
    stream_close(&server->stream);
    count_state(server, -1);
    list_remove(&server->idle_link);
    list_remove(&server->link);
    server_session_clear(&server->session);
    buffer_release(&server->login);
    board_free_server(pool->pools->process->board, server->entry);
    free(server);

    pool->pools->connections--;
    demand_review(pool);
    if (list_is_empty(&pool->servers) && pool->entry->clients == 0)
        pool_tidy_by(pool, pool->keep_until_ns);
}

void server_close_with_error(struct server *server, uint32_t flags, struct bytes error)
{
    struct pool *pool = server->pool;
    struct herd_lease lease = server->lease;
    server_forget(server);
    tell_closed(pool->pools, lease, flags, error);
    /* The database may be gone, and a new client should hear so at once. */
    if (list_is_empty(&pool->servers))
        startup_responses_clear(pool);
}

void server_close(struct server *server, uint32_t flags)
{
    if (stream_is_open(&server->stream) && !(flags & HERD_LEASE_BUSY)) {
        write_header(&server->stream.out, 'X', 0);
        stream_flush(&server->stream);
    }
    server_close_with_error(server, flags, (struct bytes){0});
}

void server_abort(struct server *server)
{
    /* The socket's event then brings its holder to the end of the stream. */
    shutdown(server->stream.watch.fd, SHUT_RDWR);
    server->must_close = true;
}

bool server_note_parameter(struct server *server, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *name = read_text(&reader);
    const char *value = read_text(&reader);
    if (!reader_finished(&reader) ||
        parameters_bytes(server->session.state.reported).size + body.size > PARAMETERS_MAX_BYTES)
        return false;
    parameters_put(&server->session.state.reported, name, value);
    return true;
}

bool server_is_alive(struct server *server)
{
    struct stream *stream = &server->stream;
    if (stream->readable || buffer_size(&stream->in) > 0) {
        stream_fill(stream, BUFFER_SMALL);
        struct frame frame;
        while (frame_peek(buffer_bytes(&stream->in), &frame) == FRAME_WHOLE &&
               (frame.type == 'N' || (frame.type == 'S' && server_note_parameter(server, frame.body))))
            buffer_consume(&stream->in, frame_size(&frame));
        buffer_trim(&stream->in);
    }
    /* Anything else is a FATAL. */
    return buffer_size(&stream->in) == 0 && !stream->hung_up && !stream->ended && !stream->broken;
}

void server_on_ready(struct stream *stream)
{
    struct server *server = CONTAINER_OF(stream, struct server, stream);
    if (server->state == SERVER_HELD) {
        server->holder_ready(server->holder);
    } else if (!server_is_alive(server)) {
        LOG_INFO("server process %u ended or spoke while its connection was idle", server->lease.server_pid);
        server_close(server, 0);
    }
}

struct server *server_receive(struct pool *pool, const struct herd_lease *lease, struct bytes session, int fd)
{
    struct server *server = server_create(pool, lease);
    if (server == NULL) {
        close(fd);
        return NULL;
    }
    bool usable = stream_open(&server->stream, pool_loop(pool), fd, server_on_ready) &&
                  server_session_read(&server->session, session);
    server->stream.shared = true;
    if (!usable) {
        server_close(server, 0);
        return NULL;
    }
    server->stream.readable = true; /* it may have died on its way here */
    server_show_identity(server);
    return server;
}
