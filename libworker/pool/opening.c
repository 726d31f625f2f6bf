#include "pool/opening.h"

#include "activity/incidents.h"
#include "base/log.h"
#include "pool/lifetime.h"
#include "pool/queue.h"
#include "pool/startup_responses.h"
#include "protocol/report.h"
#include "protocol/writer.h"

static void on_socket_made(void *context, int fd)
{
    struct server *server = context;
    server->connecting_fd = fd;
    struct record record = {
        .type = HERD_LEASE_SOCKET, .body = BODY_OF(server->lease), .fds = {fd}, .fd_count = 1};
    mailbox_send(server->pool->pools->keeper, &record);
}

static void fail_login(struct server *server, const struct connect_result *result)
{
    static const uint32_t flags[] = {[CONNECT_UNREACHABLE] = HERD_LEASE_UNREACHABLE,
                                     [CONNECT_SERVER_FULL] = HERD_LEASE_SERVER_FULL,
                                     [CONNECT_REFUSED] = HERD_LEASE_REFUSED};
    struct pool *pool = server->pool;
    pool->entry->counters.login_failures++;
    LOG_WARNING("could not log in to database \"%s\" as \"%s\": %s", pool->key.dbname, pool->key.user,
                report_field(result->error, 'M'));
    incident_report(incident_of_client(HERD_INCIDENT_SERVER_LOGIN_FAILED, &pool->key, NULL), "",
                    "pgherd could not log in to the server: %s", report_field(result->error, 'M'));
    if (result->outcome == CONNECT_UNREACHABLE)
        mailbox_post_token(&pool->pools->process->supervisor, HERD_EVENT_BACKEND_FAILED,
                           pool->key.backend_id);

    /* The outcome follows the error's terminator, for the workers that the keeper passes it on to. */
    struct buffer news = {0};
    write_bytes(&news, result->error);
    write_u8(&news, (uint8_t)result->outcome);
    server_close_with_error(server, flags[result->outcome], buffer_bytes(&news));
    buffer_release(&news);
    /* Only the keeper knows whether a full server has left the pool without any connection. */
    if (result->outcome != CONNECT_SERVER_FULL)
        queue_login_failed(pool, result->outcome, result->error);
}

static void take_connection(struct server *server, struct connect_result *result)
{
    struct pool *pool = server->pool;
    stream_move(&server->stream, result->stream, server_on_ready);
    server->lease.flags = stream_is_plain(&server->stream) ? 0 : HERD_LEASE_TLS;
    server->lease.server_pid = result->server_pid;
    server->lease.cancel_key = result->cancel_key;
    server->lease.address = result->address;
    server->lease.expires_ns =
        lifetime_end(pool_now(pool), (uint64_t)pool->rules.settings.server_lifetime_ns);
    server->session.logged_in_ns = pool_now(pool);
    server->session.defaults = parameters_from(result->parameters);
    server->session.state.reported = parameters_hold(server->session.defaults);
    server_show_identity(server);
    mailbox_post(pool->pools->keeper, HERD_LEASE_OPENED, BODY_OF(server->lease));
    pool->entry->counters.logins++;
    pool->pools->process->slot->logins++;
}

static void on_connected(void *context, struct connect_result *result)
{
    struct server *server = context;
    server->attempt = NULL;
    server->connecting_fd = -1;
    if (result->outcome != CONNECT_OPENED) {
        fail_login(server, result);
        return;
    }
    take_connection(server, result);
    startup_responses_note_defaults(server->pool, &server->session, server->lease.opened_ns);
    queue_add_server(server);
}

static void on_connected_again(void *context, struct connect_result *result)
{
    struct server *server = context;
    server->attempt = NULL;
    server->connecting_fd = -1;
    server->is_reopening = false;
    buffer_release(&server->login);
    if (result->outcome == CONNECT_OPENED)
        take_connection(server, result);
    else if (result->outcome == CONNECT_REFUSED)
        write_bytes(&server->login, result->error);
    server->holder_ready(server->holder);
}

/* The lease counts for one process, so the old one must have gone first. */
static void await_exit(struct stream *stream)
{
    static const struct connect_handlers handlers = {on_socket_made, on_connected_again};
    struct server *server = CONTAINER_OF(stream, struct server, stream);
    while (stream_fill(stream, BUFFER_SMALL))
        buffer_release(&stream->in);
    if (!stream->ended)
        return;
    stream_close(stream);
    server->lease.opened_ns = pool_now(server->pool);
    server->attempt = connect_with_query(connect_start(server->pool->pools->connector, &server->pool->key,
                                                       buffer_bytes(&server->login), &handlers, server));
}

void opening_reopen(struct server *server, struct bytes parameters)
{
    write_header(&server->stream.out, 'X', 0);
    stream_flush(&server->stream);
    server_session_clear(&server->session);
    if (server->lease.flags & HERD_LEASE_RELAYED) {
        stream_close(&server->stream);
        server->holder_wake(server->holder);
        return;
    }
    server->is_reopening = true;
    write_bytes(&server->login, parameters);
    server->stream.ready = await_exit;
    await_exit(&server->stream);
}

void opening_start(struct pool *pool, const struct herd_lease *lease)
{
    static const struct connect_handlers handlers = {on_socket_made, on_connected};
    struct server *server = server_create(pool, lease);
    if (server == NULL)
        return;
    server->lease.opened_ns = pool_now(pool);
    server->attempt = connect_with_query(
        connect_start(pool->pools->connector, &pool->key, (struct bytes){0}, &handlers, server));
}
