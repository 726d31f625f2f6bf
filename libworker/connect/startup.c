/* A server's start-up, from our first packet to its first ReadyForQuery. */
#include "connect/attempt.h"
#include "protocol/cancel_request.h"
#include "protocol/frame.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "tls/transport.h"

enum {
    MESSAGE_MAX_SIZE = 32 * 1024,
    STARTUP_MAX_RECEIVED = 256 * 1024
};

static void write_parameter(struct buffer *out, const char *name, const char *value)
{
    write_text(out, name);
    write_text(out, value);
}

static void write_startup(struct connect_attempt *attempt, struct buffer *out)
{
    const char *options =
        snapshot_text(attempt->connector->process->settings, connect_backend(attempt)->login.options);
    size_t mark = message_begin(out, 0);
    write_u32(out, PROTOCOL_3_0);
    write_parameter(out, "user", attempt->pool.user);
    write_parameter(out, "database", attempt->pool.dbname);
    if (options[0] != '\0')
        write_parameter(out, "options", options);
    write_bytes(out, buffer_bytes(&attempt->query.settings));
    struct reader reader = reader_of(buffer_bytes(&attempt->parameters));
    for (const char *name = NULL; (name = read_text(&reader))[0] != '\0';) {
        const char *value = read_text(&reader);
        if (!startup_name_is_identity(name))
            write_parameter(out, name, value);
    }
    write_u8(out, 0);
    message_end(out, mark);
}

void connect_send_first_packet(struct connect_attempt *attempt)
{
    struct buffer *out = &attempt->stream.out;
    if (attempt->cancel_finished != NULL) {
        cancel_write(out, attempt->server_pid, attempt->cancel_key);
        connect_go_to(attempt, CONNECT_CANCEL_SENT);
    } else {
        write_startup(attempt, out);
        credentials_choose(attempt);
        connect_go_to(attempt, CONNECT_AUTHENTICATING);
    }
    stream_flush(&attempt->stream);
}

static void fail_as_malformed(struct connect_attempt *attempt, char type)
{
    connect_fail(attempt, CONNECT_REFUSED, "08P01",
                 "it sent an unexpected or malformed message of type 0x%02x", (uint8_t)type);
}

static enum connect_outcome outcome_of(const char *sqlstate)
{
    if (strcmp(sqlstate, "53300") == 0)
        return CONNECT_SERVER_FULL;
    bool passes = strncmp(sqlstate, "57P0", 4) == 0 && strcmp(sqlstate, "57P04") != 0;
    return passes ? CONNECT_UNREACHABLE : CONNECT_REFUSED;
}

static void take_error(struct connect_attempt *attempt, struct bytes body)
{
    const char *sqlstate = report_field(body, 'C');
    if (strlen(sqlstate) != 5 || report_field(body, 'M')[0] == '\0' || report_field(body, 'S')[0] == '\0') {
        fail_as_malformed(attempt, 'E');
        return;
    }
    bool was_authenticating = attempt->step == CONNECT_AUTHENTICATING;
    buffer_release(&attempt->error);
    report_rewrite(&attempt->error, body, (struct report_changes){.severity = "FATAL"});
    attempt->outcome = outcome_of(sqlstate);
    connect_go_to(attempt, CONNECT_OVER);
    if (!was_authenticating || strncmp(sqlstate, "28", 2) != 0)
        return;
    if (attempt->exchange.proof != PROOF_NONE)
        credentials_refused(attempt);
    else
        connect_try_tls_fallback(attempt);
}

/* A primary can come back as a standby between two checks. */
static void take_parameter(struct connect_attempt *attempt, const char *name, const char *value)
{
    if (strcmp(name, "in_hot_standby") == 0 && strcmp(value, "on") == 0 &&
        snapshot_expects_primary(attempt->connector->process->settings, attempt->pool.backend_id))
        connect_fail(attempt, CONNECT_UNREACHABLE, "08006", "it is no longer the primary");
}

static bool take_starting_message(struct connect_attempt *attempt, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    switch (frame->type) {
    case 'S': {
        const char *name = read_text(&reader);
        const char *value = read_text(&reader);
        if (name[0] == '\0' || !reader_finished(&reader))
            return false;
        write_bytes(&attempt->reported, frame->body);
        take_parameter(attempt, name, value);
        return true;
    }
    case 'K':
        attempt->server_pid = read_u32(&reader);
        attempt->cancel_key = read_u32(&reader);
        return reader_finished(&reader);
    case 'Z':
        connect_query_begin(attempt);
        return read_u8(&reader) == 'I' && reader_finished(&reader);
    default:
        return false;
    }
}

static void take_message(struct connect_attempt *attempt, const struct frame *frame)
{
    if (attempt->step == CONNECT_QUERYING && frame->type != 'S') {
        if (!connect_query_take(attempt, frame))
            fail_as_malformed(attempt, frame->type);
        return;
    }
    if (frame->type == 'E')
        take_error(attempt, frame->body);
    else if (frame->type == 'R' && attempt->step == CONNECT_AUTHENTICATING)
        connect_answer_challenge(attempt, frame->body);
    else if (frame->type != 'N' &&
             (attempt->step == CONNECT_AUTHENTICATING || !take_starting_message(attempt, frame)))
        fail_as_malformed(attempt, frame->type);
}

bool connect_read_message(struct connect_attempt *attempt)
{
    struct stream *stream = &attempt->stream;
    struct frame frame = {0};
    enum frame_status status = frame_peek(buffer_bytes(&stream->in), &frame);
    bool too_long = status == FRAME_INVALID || frame.body_size > MESSAGE_MAX_SIZE;
    if (attempt->step == CONNECT_QUERYING && (too_long || attempt->received > STARTUP_MAX_RECEIVED)) {
        connect_fail(attempt, CONNECT_REFUSED, "54000",
                     "connect_query may return at most %d kB, and %d kB in a row",
                     STARTUP_MAX_RECEIVED / 1024, MESSAGE_MAX_SIZE / 1024);
    } else if (too_long && frame.type == 'E') {
        /* A postmaster that cannot fork says so in the form of protocol 2, which has no length. */
        connect_fail(attempt, CONNECT_UNREACHABLE, "08006",
                     "it could not start a process for the connection");
    } else if (too_long || attempt->received > STARTUP_MAX_RECEIVED) {
        fail_as_malformed(attempt, frame.type);
    } else if (status == FRAME_WHOLE) {
        take_message(attempt, &frame);
        if (attempt->step != CONNECT_WAITING) {
            attempt->received += frame_size(&frame);
            buffer_consume(&stream->in, frame_size(&frame));
        }
    } else if (!stream_fill(stream, BUFFER_SMALL)) {
        if (!stream->ended)
            return false;
        /* Under TLS 1.3, a server that rejects our certificate says so only after the handshake. */
        const char *alert = tls_failure(stream);
        if (alert == NULL) {
            connect_fail(attempt, CONNECT_UNREACHABLE, "08006", "server closed the connection unexpectedly");
        } else {
            connect_fail(attempt, CONNECT_REFUSED, "08001", "SSL error: %s", alert);
            connect_try_tls_fallback(attempt);
        }
    }
    return true;
}
