/* Reaching a server: its addresses in turn, and TLS as libpq's sslmode means it. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "connect/attempt.h"
#include "credentials/policy.h"
#include "protocol/writer.h"
#include "tls/transport.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    uint8_t bytes[sizeof((struct herd_address){0}).bytes];
};

static union socket_address address_of(const struct connect_attempt *attempt)
{
    union socket_address address;
    memcpy(address.bytes, attempt->address.bytes, sizeof address.bytes);
    return address;
}

bool connect_is_local(const struct connect_attempt *attempt)
{
    union socket_address address = address_of(attempt);
    struct herd_peer peer = {.family = address.any.sa_family};
    if (peer.family == AF_INET)
        memcpy(peer.address, &address.ipv4.sin_addr, sizeof address.ipv4.sin_addr);
    else if (peer.family == AF_INET6)
        memcpy(peer.address, &address.ipv6.sin6_addr, sizeof address.ipv6.sin6_addr);
    peer_normalise(&peer);
    return peer_is_local(&peer);
}

static bool is_tcp(const struct connect_attempt *attempt)
{
    return address_of(attempt).any.sa_family != AF_UNIX;
}

static void set_option(int fd, int level, int name, uint32_t value)
{
    if (value > 0)
        setsockopt(fd, level, name, &value, sizeof value);
}

static void tune(int fd, const struct herd_backend_login *login)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, login->user_timeout_ms);
    if (!login->keepalives)
        return;
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, login->keepalive_idle_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, login->keepalive_interval_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, login->keepalive_count);
}

static uint32_t addresses_left(const struct connect_attempt *attempt)
{
    uint32_t count = attempt->cancel_finished != NULL ? 0 : connect_backend(attempt)->addresses.count;
    return count > attempt->addresses_tried ? count - attempt->addresses_tried : 0;
}

static void take_next_address(struct connect_attempt *attempt)
{
    const struct herd_backend *backend = connect_backend(attempt);
    const struct herd_address *addresses =
        snapshot_items(attempt->connector->process->settings, backend->addresses);
    attempt->address = addresses[attempt->addresses_tried++];
    attempt->wants_tls = is_tcp(attempt) && backend->login.sslmode >= HERD_SSL_PREFER;
    attempt->is_tls_fallback = false;
}

void connect_give_up_address(struct connect_attempt *attempt, const char *cause)
{
    if (addresses_left(attempt) == 0) {
        connect_fail(attempt, CONNECT_UNREACHABLE, "08006", "%s", cause);
        return;
    }
    take_next_address(attempt);
    connect_go_to(attempt, CONNECT_NOT_BEGUN);
}

bool connect_try_tls_fallback(struct connect_attempt *attempt)
{
    uint32_t sslmode = connect_backend(attempt)->login.sslmode;
    bool has_other = attempt->wants_tls ? sslmode == HERD_SSL_PREFER : sslmode == HERD_SSL_ALLOW;
    if (!has_other || attempt->is_tls_fallback || attempt->cancel_finished != NULL || !is_tcp(attempt))
        return false;
    attempt->wants_tls = !attempt->wants_tls;
    attempt->is_tls_fallback = true;
    connect_go_to(attempt, CONNECT_NOT_BEGUN);
    return true;
}

static void on_ready(struct stream *stream)
{
    struct connect_attempt *attempt = CONTAINER_OF(stream, struct connect_attempt, stream);
    attempt->resume(attempt);
}

/* Returns -1, with errno set, on failure. */
static int open_socket(const struct connect_attempt *attempt)
{
    union socket_address address = address_of(attempt);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (is_tcp(attempt))
        tune(fd, &connect_backend(attempt)->login);
    socklen_t size = (socklen_t)size_min(attempt->address.size, sizeof address.bytes);
    if (connect(fd, &address.any, size) == 0 || errno == EINPROGRESS)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

bool connect_socket(struct connect_attempt *attempt)
{
    struct process *process = attempt->connector->process;
    stream_close(&attempt->stream);
    credentials_release(&attempt->exchange);
    if (attempt->address.size == 0) {
        const char *trouble = snapshot_text(process->settings, connect_backend(attempt)->trouble);
        connect_give_up_address(attempt, trouble[0] != '\0' ? trouble : "it has no address");
        return true;
    }
    int fd = open_socket(attempt);
    if (fd < 0 || !stream_open(&attempt->stream, &process->loop, fd, on_ready)) {
        connect_give_up_address(attempt, strerror(errno));
        return true;
    }
    attempt->stream.shared = true;
    connect_go_to(attempt, CONNECT_IN_PROGRESS);
    stream_await_room(&attempt->stream);

    /* An address that never answers must leave time for the others. */
    uint64_t now_ns = process->loop.now_ns;
    uint64_t left_ns = attempt->deadline_ns > now_ns ? attempt->deadline_ns - now_ns : 0;
    timer_start(&process->loop, &attempt->timer, now_ns + left_ns / (addresses_left(attempt) + 1));
    if (attempt->handlers.socket_made != NULL)
        attempt->handlers.socket_made(attempt->context, fd);
    return false;
}

static void begin_tls(struct connect_attempt *attempt)
{
    const struct herd_settings *settings = attempt->connector->process->settings;
    const struct herd_backend *backend = connect_backend(attempt);
    SSL_CTX *context = backend->id == 0 ? NULL
                                        : tls_context_for(&attempt->connector->tls_contexts, settings,
                                                          &backend->login.tls, TLS_TOWARD_SERVERS);
    if (tls_connect(&attempt->stream, context, snapshot_text(settings, backend->login.host)))
        connect_go_to(attempt, CONNECT_HANDSHAKE);
    else
        connect_fail(attempt, CONNECT_REFUSED, "08001", "could not set up SSL; the pooler's log says why");
}

bool connect_check_socket(struct connect_attempt *attempt)
{
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(attempt->stream.watch.fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error != 0) {
        connect_give_up_address(attempt, strerror(error != 0 ? error : errno));
        return true;
    }
    timer_start(&attempt->connector->process->loop, &attempt->timer, attempt->deadline_ns);
    if (!attempt->wants_tls) {
        connect_go_to(attempt, CONNECT_FIRST_PACKET);
    } else if (connect_backend(attempt)->login.direct_tls) {
        begin_tls(attempt);
    } else {
        write_u32(&attempt->stream.out, 8);
        write_u32(&attempt->stream.out, SSL_REQUEST_CODE);
        stream_flush(&attempt->stream);
        connect_go_to(attempt, CONNECT_ASKED_FOR_TLS);
    }
    return true;
}

static void go_without_tls(struct connect_attempt *attempt)
{
    if (attempt->is_tls_fallback) {
        connect_go_to(attempt, CONNECT_OVER); /* the refusal of the plain attempt stands */
    } else if (connect_backend(attempt)->login.sslmode == HERD_SSL_PREFER) {
        attempt->wants_tls = false;
        connect_go_to(attempt, CONNECT_FIRST_PACKET);
    } else {
        connect_fail(attempt, CONNECT_REFUSED, "08001", "server does not support SSL, but SSL was required");
    }
}

bool connect_read_tls_answer(struct connect_attempt *attempt)
{
    struct stream *stream = &attempt->stream;
    if (!stream_fill(stream, BUFFER_SMALL)) {
        if (stream->ended)
            connect_give_up_address(attempt, "server closed the connection unexpectedly");
        return stream->ended;
    }
    uint8_t answer = buffer_data(&stream->in)[0];
    buffer_consume(&stream->in, 1);
    /* The text of an error that comes before TLS could be anyone's, so it is not passed on. */
    if (answer == 'E')
        connect_give_up_address(attempt, "server sent an error response during SSL exchange");
    else if (answer != 'S' && answer != 'N')
        connect_fail(attempt, CONNECT_REFUSED, "08P01", "received invalid response to SSL negotiation");
    else if (buffer_size(&stream->in) > 0)
        connect_fail(attempt, CONNECT_REFUSED, "08P01", "received unencrypted data after SSL response");
    else if (answer == 'S')
        begin_tls(attempt);
    else
        go_without_tls(attempt);
    return true;
}

bool connect_shake_hands(struct connect_attempt *attempt)
{
    struct stream *stream = &attempt->stream;
    const struct herd_backend_login *login = &connect_backend(attempt)->login;
    const char *host = snapshot_text(attempt->connector->process->settings, login->host);
    const char *cause = NULL;
    enum tls_progress progress = tls_handshake(stream, &cause);
    if (progress == TLS_PENDING)
        return false;
    if (progress == TLS_FAILED) {
        bool was_cut = strcmp(cause, TLS_CLOSED) == 0;
        connect_fail(attempt, was_cut ? CONNECT_UNREACHABLE : CONNECT_REFUSED, "08001", "SSL error: %s",
                     cause);
        connect_try_tls_fallback(attempt);
    } else if (login->sslmode >= HERD_SSL_VERIFY_CA && !tls_peer_is_verified(stream)) {
        connect_fail(attempt, CONNECT_REFUSED, "08001", "its certificate could not be verified");
    } else if (login->sslmode == HERD_SSL_VERIFY_FULL && !tls_peer_is_host(stream, host)) {
        connect_fail(attempt, CONNECT_REFUSED, "08001", "its certificate does not match host name \"%s\"",
                     host);
    } else if (login->direct_tls && !tls_agreed_on_protocol(stream)) {
        connect_fail(attempt, CONNECT_REFUSED, "08001",
                     "it took direct SSL without ALPN protocol negotiation");
    } else {
        connect_go_to(attempt, CONNECT_FIRST_PACKET);
    }
    return true;
}
