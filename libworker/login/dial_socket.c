/* Reaching a server: its addresses in turn, and TLS as libpq's sslmode means it. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "login/dialer.h"
#include "login/policy.h"
#include "login/tls.h"
#include "wire/writer.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    uint8_t bytes[sizeof((struct herd_address){0}).bytes];
};

static union socket_address address_of(const struct dial *dial)
{
    union socket_address address;
    memcpy(address.bytes, dial->address.bytes, sizeof address.bytes);
    return address;
}

bool dial_is_local(const struct dial *dial)
{
    union socket_address address = address_of(dial);
    struct herd_peer peer = {.family = address.any.sa_family};
    if (peer.family == AF_INET)
        memcpy(peer.address, &address.ipv4.sin_addr, sizeof address.ipv4.sin_addr);
    else if (peer.family == AF_INET6)
        memcpy(peer.address, &address.ipv6.sin6_addr, sizeof address.ipv6.sin6_addr);
    peer_normalise(&peer);
    return peer_is_local(&peer);
}

static bool is_tcp(const struct dial *dial)
{
    return address_of(dial).any.sa_family != AF_UNIX;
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

static uint32_t addresses_left(const struct dial *dial)
{
    uint32_t count = dial->cancel_finished != NULL ? 0 : dial_backend(dial)->addresses.count;
    return count > dial->addresses_tried ? count - dial->addresses_tried : 0;
}

static void take_next_address(struct dial *dial)
{
    const struct herd_backend *backend = dial_backend(dial);
    const struct herd_address *addresses = snapshot_items(dial->gate->process->settings, backend->addresses);
    dial->address = addresses[dial->addresses_tried++];
    dial->wants_tls = is_tcp(dial) && backend->login.sslmode >= HERD_SSL_PREFER;
    dial->is_second_manner = false;
}

void dial_give_up_address(struct dial *dial, const char *cause)
{
    if (addresses_left(dial) == 0) {
        dial_fail(dial, DIAL_UNREACHABLE, "08006", "%s", cause);
        return;
    }
    take_next_address(dial);
    dial_go_to(dial, DIAL_TO_CONNECT);
}

bool dial_try_other_manner(struct dial *dial)
{
    uint32_t sslmode = dial_backend(dial)->login.sslmode;
    bool has_other = dial->wants_tls ? sslmode == HERD_SSL_PREFER : sslmode == HERD_SSL_ALLOW;
    if (!has_other || dial->is_second_manner || dial->cancel_finished != NULL || !is_tcp(dial))
        return false;
    dial->wants_tls = !dial->wants_tls;
    dial->is_second_manner = true;
    dial_go_to(dial, DIAL_TO_CONNECT);
    return true;
}

static void on_ready(struct stream *stream)
{
    dial_run(CONTAINER_OF(stream, struct dial, stream));
}

/* Returns -1, with errno set, on failure. */
static int open_socket(const struct dial *dial)
{
    union socket_address address = address_of(dial);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (is_tcp(dial))
        tune(fd, &dial_backend(dial)->login);
    socklen_t size = (socklen_t)size_min(dial->address.size, sizeof address.bytes);
    if (connect(fd, &address.any, size) == 0 || errno == EINPROGRESS)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

bool dial_connect(struct dial *dial)
{
    struct process *process = dial->gate->process;
    stream_close(&dial->stream);
    credentials_release(&dial->exchange);
    if (dial->address.size == 0) {
        const char *trouble = snapshot_text(process->settings, dial_backend(dial)->trouble);
        dial_give_up_address(dial, trouble[0] != '\0' ? trouble : "it has no address");
        return true;
    }
    int fd = open_socket(dial);
    if (fd < 0 || !stream_open(&dial->stream, &process->loop, fd, on_ready)) {
        dial_give_up_address(dial, strerror(errno));
        return true;
    }
    dial->stream.shared = true;
    dial_go_to(dial, DIAL_CONNECTING);
    stream_await_room(&dial->stream);

    /* An address that never answers must leave time for the others. */
    uint64_t now_ns = process->loop.now_ns;
    uint64_t left_ns = dial->deadline_ns > now_ns ? dial->deadline_ns - now_ns : 0;
    timer_start(&process->loop, &dial->timer, now_ns + left_ns / (addresses_left(dial) + 1));
    if (dial->handlers.socket_made != NULL)
        dial->handlers.socket_made(dial->context, fd);
    return false;
}

static void begin_tls(struct dial *dial)
{
    const struct herd_settings *settings = dial->gate->process->settings;
    const struct herd_backend *backend = dial_backend(dial);
    SSL_CTX *context = backend->id == 0 ? NULL
                                        : tls_context_for(&dial->gate->tls_contexts, settings,
                                                          &backend->login.tls, TLS_TOWARD_SERVERS);
    if (tls_connect(&dial->stream, context, snapshot_text(settings, backend->login.host)))
        dial_go_to(dial, DIAL_HANDSHAKE);
    else
        dial_fail(dial, DIAL_REFUSED, "08001", "could not set up SSL; the pooler's log says why");
}

bool dial_check_connected(struct dial *dial)
{
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(dial->stream.watch.fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error != 0) {
        dial_give_up_address(dial, strerror(error != 0 ? error : errno));
        return true;
    }
    timer_start(&dial->gate->process->loop, &dial->timer, dial->deadline_ns);
    if (!dial->wants_tls) {
        dial_send_first_packet(dial);
    } else if (dial_backend(dial)->login.direct_tls) {
        begin_tls(dial);
    } else {
        write_u32(&dial->stream.out, 8);
        write_u32(&dial->stream.out, SSL_REQUEST_CODE);
        stream_flush(&dial->stream);
        dial_go_to(dial, DIAL_ASKED_FOR_TLS);
    }
    return true;
}

static void go_without_tls(struct dial *dial)
{
    if (dial->is_second_manner) {
        dial_go_to(dial, DIAL_OVER); /* the refusal of the plain attempt stands */
    } else if (dial_backend(dial)->login.sslmode == HERD_SSL_PREFER) {
        dial->wants_tls = false;
        dial_send_first_packet(dial);
    } else {
        dial_fail(dial, DIAL_REFUSED, "08001", "server does not support SSL, but SSL was required");
    }
}

bool dial_read_tls_answer(struct dial *dial)
{
    struct stream *stream = &dial->stream;
    if (!stream_fill(stream, BUFFER_SMALL)) {
        if (stream->ended)
            dial_give_up_address(dial, "server closed the connection unexpectedly");
        return stream->ended;
    }
    uint8_t answer = buffer_data(&stream->in)[0];
    buffer_consume(&stream->in, 1);
    /* The text of an error that comes before TLS could be anyone's, so it is not passed on. */
    if (answer == 'E')
        dial_give_up_address(dial, "server sent an error response during SSL exchange");
    else if (answer != 'S' && answer != 'N')
        dial_fail(dial, DIAL_REFUSED, "08P01", "received invalid response to SSL negotiation");
    else if (buffer_size(&stream->in) > 0)
        dial_fail(dial, DIAL_REFUSED, "08P01", "received unencrypted data after SSL response");
    else if (answer == 'S')
        begin_tls(dial);
    else
        go_without_tls(dial);
    return true;
}

bool dial_shake_hands(struct dial *dial)
{
    struct stream *stream = &dial->stream;
    const struct herd_backend_login *login = &dial_backend(dial)->login;
    const char *host = snapshot_text(dial->gate->process->settings, login->host);
    const char *cause = NULL;
    enum tls_progress progress = tls_handshake(stream, &cause);
    if (progress == TLS_PENDING)
        return false;
    if (progress == TLS_FAILED) {
        bool was_cut = strcmp(cause, TLS_CLOSED) == 0;
        dial_fail(dial, was_cut ? DIAL_UNREACHABLE : DIAL_REFUSED, "08001", "SSL error: %s", cause);
        dial_try_other_manner(dial);
    } else if (login->sslmode >= HERD_SSL_VERIFY_CA && !tls_peer_is_verified(stream)) {
        dial_fail(dial, DIAL_REFUSED, "08001", "its certificate could not be verified");
    } else if (login->sslmode == HERD_SSL_VERIFY_FULL && !tls_peer_is_host(stream, host)) {
        dial_fail(dial, DIAL_REFUSED, "08001", "its certificate does not match host name \"%s\"", host);
    } else if (login->direct_tls && !tls_agreed_on_protocol(stream)) {
        dial_fail(dial, DIAL_REFUSED, "08001", "it took direct SSL without ALPN protocol negotiation");
    } else {
        dial_send_first_packet(dial);
    }
    return true;
}
