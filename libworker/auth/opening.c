/* What a client sends before it is asked who it is: a PROXY header, requests, TLS, the start-up packet. */
#include "auth/pending_login.h"
#include "credentials/policy.h"
#include "protocol/cancel_request.h"
#include "protocol/proxy.h"
#include "protocol/writer.h"
#include "tls/transport.h"

enum {
    NEWEST_MINOR = 2
};

bool opening_read_proxy_header(struct pending_login *login)
{
    size_t size = 0;
    switch (proxy_parse(buffer_bytes(&login->stream.in), &size, &login->peer)) {
    case PROXY_INCOMPLETE:
        return false;
    case PROXY_INVALID:
        login_refuse(login, (struct refusal){.sqlstate = "08P01"}, "invalid PROXY protocol header");
        return true;
    case PROXY_ABSENT:
        login->lacks_proxy_header = true; /* it may still be a cancel from another instance */
        break;
    case PROXY_WHOLE:
        buffer_consume(&login->stream.in, size);
        peer_normalise(&login->peer);
        break;
    }
    login_go_to(login, STEP_FIRST_PACKET);
    return true;
}

/* NULL if this client is not offered TLS. */
static SSL_CTX *tls_offer(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    if (settings->login.tls_mode == HERD_TLS_DISABLE || login->peer.family == AF_UNIX ||
        !stream_is_plain(&login->stream))
        return NULL;
    return tls_context_for(&login->authenticator->tls_contexts, settings, &settings->login.tls,
                           TLS_TOWARD_CLIENTS);
}

static void begin_tls(struct pending_login *login, SSL_CTX *context)
{
    if (buffer_size(&login->stream.out) == 0 && tls_accept(&login->stream, context))
        login_go_to(login, STEP_HANDSHAKE);
    else
        login_drop(login, "could not begin TLS", context == NULL ? "it is not enabled" : NULL);
}

bool opening_shake_hands(struct pending_login *login)
{
    const char *cause = NULL;
    enum tls_progress progress = tls_handshake(&login->stream, &cause);
    if (progress == TLS_PENDING)
        return false;
    if (progress == TLS_FAILED) {
        login_drop(login, "the TLS handshake failed", cause);
        return true;
    }
    login_go_to(login, STEP_FIRST_PACKET);
    if (login->began_with_tls && !tls_agreed_on_protocol(&login->stream))
        login_refuse(login, (struct refusal){.sqlstate = "08P01"},
                     "received direct SSL connection request without ALPN protocol negotiation extension");
    return true;
}

static void answer_request(struct pending_login *login, const struct packet *packet)
{
    struct stream *stream = &login->stream;
    bool wants_tls = packet->code == SSL_REQUEST_CODE;
    bool *asked = wants_tls ? &login->asked_for_tls : &login->asked_for_gss;
    const char *name = wants_tls ? "SSL" : "GSSAPI encryption";
    if (*asked || packet->body.size > 0) {
        login_refuse(login, (struct refusal){.sqlstate = "08P01"}, "invalid or repeated %s request", name);
        return;
    }
    if (buffer_size(&stream->in) > packet->size) {
        login_refuse(login, (struct refusal){.sqlstate = "08P01"},
                     "received unencrypted data after %s request", name);
        return;
    }
    *asked = true;
    buffer_consume(&stream->in, packet->size);
    SSL_CTX *context = wants_tls ? tls_offer(login) : NULL;
    write_u8(&stream->out, context != NULL ? 'S' : 'N');
    stream_flush(stream);
    if (context != NULL)
        begin_tls(login, context);
}

static void take_cancel(struct pending_login *login, const struct packet *packet)
{
    if (!cancel_parse(packet->body, &(struct herd_cancel){0})) {
        login_drop(login, "invalid length of cancel request packet", NULL);
        return;
    }
    login->ending = ENDING_CANCEL;
    login_go_to(login, STEP_OVER);
}

static void negotiate(struct pending_login *login, uint16_t minor, const struct startup *startup)
{
    login->protocol_minor = minor >= NEWEST_MINOR ? NEWEST_MINOR : 0;
    if (minor == login->protocol_minor && startup->unknown_count == 0)
        return;
    struct buffer *out = &login->stream.out;
    write_header(out, 'v', 8 + buffer_size(&startup->unknown));
    write_u32(out, PROTOCOL_3_0 | login->protocol_minor);
    write_u32(out, startup->unknown_count);
    write_bytes(out, buffer_bytes(&startup->unknown));
}

static void take_startup(struct pending_login *login, const struct packet *packet)
{
    if (packet->code >> 16 != PROTOCOL_3_0 >> 16) {
        login_refuse(login, (struct refusal){.sqlstate = "0A000"},
                     "unsupported frontend protocol %u.%u: server supports 3.0 to 3.%d", packet->code >> 16,
                     packet->code & 0xffff, NEWEST_MINOR);
        return;
    }
    if (login->lacks_proxy_header) {
        login_refuse(login, (struct refusal){"08P01", .hint = "Its address is in auth.proxy_from."},
                     "the connection did not begin with a PROXY protocol header");
        return;
    }
    struct startup startup;
    if (!startup_parse(packet->body, &startup)) {
        login_refuse(login, (struct refusal){.sqlstate = startup.sqlstate}, "%s", startup.complaint);
        startup_release(&startup);
        return;
    }
    name_copy(login->names.user, HERD_NAME_SIZE, startup.user);
    name_copy(login->names.database, HERD_NAME_SIZE, startup.database);
    login->replication = startup.replication;
    login->settings = startup.settings;
    startup.settings = (struct buffer){0};
    negotiate(login, (uint16_t)packet->code, &startup);
    startup_release(&startup);
    buffer_consume(&login->stream.in, packet->size);
    if (!login_refuse_if_closed(login))
        login_go_to(login, STEP_RULE);
}

bool opening_read_packet(struct pending_login *login)
{
    struct bytes input = buffer_bytes(&login->stream.in);
    if (input.size == 0)
        return false;
    bool is_first = !login->has_spoken;
    login->has_spoken = true;
    if (is_first && input.data[0] == TLS_HANDSHAKE_RECORD) {
        login->began_with_tls = true;
        begin_tls(login, tls_offer(login));
        return true;
    }

    struct packet packet;
    enum packet_status status = packet_peek(input, &packet);
    if (status == PACKET_INCOMPLETE)
        return false;
    if (status == PACKET_INVALID) {
        size_t size = 0;
        bool is_proxy = proxy_parse(input, &size, &(struct herd_peer){0}) != PROXY_ABSENT;
        const char *cause = is_proxy ? "it sent a PROXY header, but is not in auth.proxy_from" : NULL;
        login_refuse(login, (struct refusal){"08P01", .cause = cause},
                     "invalid length of startup packet (the limit is %d bytes)", STARTUP_MAX_SIZE);
    } else if (packet.code == SSL_REQUEST_CODE || packet.code == GSS_REQUEST_CODE) {
        answer_request(login, &packet);
    } else if (packet.code == CANCEL_REQUEST_CODE) {
        take_cancel(login, &packet);
    } else {
        take_startup(login, &packet);
    }
    return true;
}
