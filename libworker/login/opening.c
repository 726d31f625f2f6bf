/* What a client sends before it is asked who it is: a PROXY header, requests, TLS, the start-up packet. */
#include "login/arrival.h"
#include "login/cancel_request.h"
#include "login/policy.h"
#include "login/tls.h"
#include "wire/proxy.h"
#include "wire/writer.h"

enum {
    NEWEST_MINOR = 2
};

bool opening_read_proxy_header(struct arrival *arrival)
{
    size_t size = 0;
    switch (proxy_parse(buffer_bytes(&arrival->stream.in), &size, &arrival->peer)) {
    case PROXY_INCOMPLETE:
        return false;
    case PROXY_INVALID:
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"}, "invalid PROXY protocol header");
        return true;
    case PROXY_ABSENT:
        arrival->lacks_proxy_header = true; /* it may still be a cancel from another instance */
        break;
    case PROXY_WHOLE:
        buffer_consume(&arrival->stream.in, size);
        peer_normalise(&arrival->peer);
        break;
    }
    arrival_go_to(arrival, STEP_FIRST_PACKET);
    return true;
}

/* NULL if this client is not offered TLS. */
static SSL_CTX *tls_offer(struct arrival *arrival)
{
    const struct herd_settings *settings = settings_of(arrival);
    if (settings->login.tls_mode == HERD_TLS_DISABLE || arrival->peer.family == AF_UNIX ||
        !stream_is_plain(&arrival->stream))
        return NULL;
    return tls_context_for(&arrival->gate->tls_contexts, settings, &settings->login.tls, TLS_TOWARD_CLIENTS);
}

static void begin_tls(struct arrival *arrival, SSL_CTX *context)
{
    if (buffer_size(&arrival->stream.out) == 0 && tls_accept(&arrival->stream, context))
        arrival_go_to(arrival, STEP_HANDSHAKE);
    else
        arrival_drop(arrival, "could not begin TLS", context == NULL ? "it is not enabled" : NULL);
}

bool opening_shake_hands(struct arrival *arrival)
{
    const char *cause = NULL;
    enum tls_progress progress = tls_handshake(&arrival->stream, &cause);
    if (progress == TLS_PENDING)
        return false;
    if (progress == TLS_FAILED) {
        arrival_drop(arrival, "the TLS handshake failed", cause);
        return true;
    }
    arrival_go_to(arrival, STEP_FIRST_PACKET);
    if (arrival->began_with_tls && !tls_agreed_on_protocol(&arrival->stream))
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"},
                       "received direct SSL connection request without ALPN protocol negotiation extension");
    return true;
}

static void answer_request(struct arrival *arrival, const struct packet *packet)
{
    struct stream *stream = &arrival->stream;
    bool wants_tls = packet->code == SSL_REQUEST_CODE;
    bool *asked = wants_tls ? &arrival->asked_for_tls : &arrival->asked_for_gss;
    const char *name = wants_tls ? "SSL" : "GSSAPI encryption";
    if (*asked || packet->body.size > 0) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"}, "invalid or repeated %s request",
                       name);
        return;
    }
    if (buffer_size(&stream->in) > packet->size) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"},
                       "received unencrypted data after %s request", name);
        return;
    }
    *asked = true;
    buffer_consume(&stream->in, packet->size);
    SSL_CTX *context = wants_tls ? tls_offer(arrival) : NULL;
    write_u8(&stream->out, context != NULL ? 'S' : 'N');
    stream_flush(stream);
    if (context != NULL)
        begin_tls(arrival, context);
}

static void take_cancel(struct arrival *arrival, const struct packet *packet)
{
    if (!cancel_parse(packet->body, &(struct herd_cancel){0})) {
        arrival_drop(arrival, "invalid length of cancel request packet", NULL);
        return;
    }
    arrival->ending = ENDING_CANCEL;
    arrival_go_to(arrival, STEP_OVER);
}

static void negotiate(struct arrival *arrival, uint16_t minor, const struct startup *startup)
{
    arrival->protocol_minor = minor >= NEWEST_MINOR ? NEWEST_MINOR : 0;
    if (minor == arrival->protocol_minor && startup->unknown_count == 0)
        return;
    struct buffer *out = &arrival->stream.out;
    write_header(out, 'v', 8 + buffer_size(&startup->unknown));
    write_u32(out, PROTOCOL_3_0 | arrival->protocol_minor);
    write_u32(out, startup->unknown_count);
    write_bytes(out, buffer_bytes(&startup->unknown));
}

bool opening_refuse_if_closed(struct arrival *arrival)
{
    if (arrival->gate->draining)
        arrival_refuse(arrival, (struct refusal){.sqlstate = "57P03"}, "the pooler is shutting down");
    else if (settings_of(arrival)->testing.refuse_clients)
        arrival_refuse(arrival, (struct refusal){.sqlstate = "57P03"},
                       "the database system is not accepting connections");
    return arrival->step == STEP_OVER;
}

static void take_startup(struct arrival *arrival, const struct packet *packet)
{
    if (packet->code >> 16 != PROTOCOL_3_0 >> 16) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "0A000"},
                       "unsupported frontend protocol %u.%u: server supports 3.0 to 3.%d", packet->code >> 16,
                       packet->code & 0xffff, NEWEST_MINOR);
        return;
    }
    if (arrival->lacks_proxy_header) {
        arrival_refuse(arrival, (struct refusal){"08P01", .hint = "Its address is in auth.proxy_from."},
                       "the connection did not begin with a PROXY protocol header");
        return;
    }
    struct startup startup;
    if (!startup_parse(packet->body, &startup)) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = startup.sqlstate}, "%s", startup.complaint);
        startup_release(&startup);
        return;
    }
    name_copy(arrival->names.user, HERD_NAME_SIZE, startup.user);
    name_copy(arrival->names.database, HERD_NAME_SIZE, startup.database);
    arrival->replication = startup.replication;
    arrival->settings = startup.settings;
    startup.settings = (struct buffer){0};
    negotiate(arrival, (uint16_t)packet->code, &startup);
    startup_release(&startup);
    buffer_consume(&arrival->stream.in, packet->size);
    if (!opening_refuse_if_closed(arrival))
        identify_begin(arrival);
}

bool opening_read_packet(struct arrival *arrival)
{
    struct bytes input = buffer_bytes(&arrival->stream.in);
    if (input.size == 0)
        return false;
    bool is_first = !arrival->has_spoken;
    arrival->has_spoken = true;
    if (is_first && input.data[0] == TLS_HANDSHAKE_RECORD) {
        arrival->began_with_tls = true;
        begin_tls(arrival, tls_offer(arrival));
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
        arrival_refuse(arrival, (struct refusal){"08P01", .cause = cause},
                       "invalid length of startup packet (the limit is %d bytes)", STARTUP_MAX_SIZE);
    } else if (packet.code == SSL_REQUEST_CODE || packet.code == GSS_REQUEST_CODE) {
        answer_request(arrival, &packet);
    } else if (packet.code == CANCEL_REQUEST_CODE) {
        take_cancel(arrival, &packet);
    } else {
        take_startup(arrival, &packet);
    }
    return true;
}
