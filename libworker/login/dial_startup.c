/* A server's start-up, from our first packet to its first ReadyForQuery. */
#include "login/cancel_request.h"
#include "login/dialer.h"
#include "login/tls.h"
#include "wire/frame.h"
#include "wire/report.h"
#include "wire/writer.h"

enum {
    MESSAGE_MAX_SIZE = 32 * 1024,
    STARTUP_MAX_RECEIVED = 256 * 1024
};

static void write_parameter(struct buffer *out, const char *name, const char *value)
{
    write_text(out, name);
    write_text(out, value);
}

static void write_startup(struct dial *dial, struct buffer *out)
{
    const char *options = snapshot_text(dial->gate->process->settings, dial_backend(dial)->login.options);
    size_t mark = message_begin(out, 0);
    write_u32(out, PROTOCOL_3_0);
    write_parameter(out, "user", dial->pool.user);
    write_parameter(out, "database", dial->pool.dbname);
    if (options[0] != '\0')
        write_parameter(out, "options", options);
    struct reader reader = reader_of(buffer_bytes(&dial->parameters));
    for (const char *name = NULL; (name = read_text(&reader))[0] != '\0';) {
        const char *value = read_text(&reader);
        if (!startup_name_is_identity(name))
            write_parameter(out, name, value);
    }
    write_u8(out, 0);
    message_end(out, mark);
}

void dial_send_first_packet(struct dial *dial)
{
    struct buffer *out = &dial->stream.out;
    if (dial->cancel_finished != NULL) {
        cancel_write(out, dial->server_pid, dial->cancel_key);
        dial_go_to(dial, DIAL_CANCEL_SENT);
    } else {
        write_startup(dial, out);
        credentials_choose(dial);
        dial_go_to(dial, DIAL_AUTHENTICATING);
    }
    stream_flush(&dial->stream);
}

static void fail_as_malformed(struct dial *dial, char type)
{
    dial_fail(dial, DIAL_REFUSED, "08P01", "it sent an unexpected or malformed message of type 0x%02x",
              (uint8_t)type);
}

static enum dial_outcome outcome_of(const char *sqlstate)
{
    if (strcmp(sqlstate, "53300") == 0)
        return DIAL_SERVER_FULL;
    bool passes = strncmp(sqlstate, "57P0", 4) == 0 && strcmp(sqlstate, "57P04") != 0;
    return passes ? DIAL_UNREACHABLE : DIAL_REFUSED;
}

static void take_error(struct dial *dial, struct bytes body)
{
    const char *sqlstate = report_field(body, 'C');
    if (strlen(sqlstate) != 5 || report_field(body, 'M')[0] == '\0' || report_field(body, 'S')[0] == '\0') {
        fail_as_malformed(dial, 'E');
        return;
    }
    bool was_authenticating = dial->step == DIAL_AUTHENTICATING;
    buffer_release(&dial->error);
    report_rewrite(&dial->error, body, (struct report_changes){.severity = "FATAL"});
    dial->outcome = outcome_of(sqlstate);
    dial_go_to(dial, DIAL_OVER);
    if (!was_authenticating || strncmp(sqlstate, "28", 2) != 0)
        return;
    if (dial->exchange.proof != PROOF_NONE)
        credentials_refused(dial);
    else
        dial_try_other_manner(dial);
}

/* A primary can come back as a standby between two checks. */
static void take_parameter(struct dial *dial, const char *name, const char *value)
{
    if (strcmp(name, "in_hot_standby") == 0 && strcmp(value, "on") == 0 &&
        snapshot_expects_primary(dial->gate->process->settings, dial->pool.backend_id))
        dial_fail(dial, DIAL_UNREACHABLE, "08006", "it is no longer the primary");
}

static bool take_starting_message(struct dial *dial, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);
    switch (frame->type) {
    case 'S': {
        const char *name = read_text(&reader);
        const char *value = read_text(&reader);
        if (name[0] == '\0' || !reader_finished(&reader))
            return false;
        write_bytes(&dial->reported, frame->body);
        take_parameter(dial, name, value);
        return true;
    }
    case 'K':
        dial->server_pid = read_u32(&reader);
        dial->cancel_key = read_u32(&reader);
        return reader_finished(&reader);
    case 'Z':
        dial->outcome = DIAL_OPENED;
        dial_go_to(dial, DIAL_OVER);
        return read_u8(&reader) == 'I' && reader_finished(&reader);
    default:
        return false;
    }
}

static void take_message(struct dial *dial, const struct frame *frame)
{
    if (frame->type == 'E')
        take_error(dial, frame->body);
    else if (frame->type == 'R' && dial->step == DIAL_AUTHENTICATING)
        dial_answer_challenge(dial, frame->body);
    else if (frame->type != 'N' && (dial->step != DIAL_STARTING || !take_starting_message(dial, frame)))
        fail_as_malformed(dial, frame->type);
}

bool dial_read_message(struct dial *dial)
{
    struct stream *stream = &dial->stream;
    struct frame frame = {0};
    enum frame_status status = frame_peek(buffer_bytes(&stream->in), &frame);
    bool too_long = status == FRAME_INVALID || frame.body_size > MESSAGE_MAX_SIZE;
    if (too_long && frame.type == 'E') {
        /* A postmaster that cannot fork says so in the form of protocol 2, which has no length. */
        dial_fail(dial, DIAL_UNREACHABLE, "08006", "it could not start a process for the connection");
    } else if (too_long || dial->received > STARTUP_MAX_RECEIVED) {
        fail_as_malformed(dial, frame.type);
    } else if (status == FRAME_WHOLE) {
        take_message(dial, &frame);
        if (dial->step != DIAL_WAITING) {
            dial->received += frame_size(&frame);
            buffer_consume(&stream->in, frame_size(&frame));
        }
    } else if (!stream_fill(stream, BUFFER_SMALL)) {
        if (!stream->ended)
            return false;
        /* Under TLS 1.3, a server that rejects our certificate says so only after the handshake. */
        const char *alert = tls_failure(stream);
        if (alert == NULL) {
            dial_fail(dial, DIAL_UNREACHABLE, "08006", "server closed the connection unexpectedly");
        } else {
            dial_fail(dial, DIAL_REFUSED, "08001", "SSL error: %s", alert);
            dial_try_other_manner(dial);
        }
    }
    return true;
}
