/* Asking a client for its password or a proof of it. A user who cannot log in is led through the same
 * exchange, and gets the same error, as one whose password is wrong. */
#include "base/random.h"
#include "login/arrival.h"
#include "login/digest.h"
#include "login/policy.h"
#include "login/tls.h"
#include "wire/frame.h"
#include "wire/writer.h"

static size_t request_begin(struct arrival *arrival, uint32_t code, enum step next)
{
    size_t mark = message_begin(&arrival->stream.out, 'R');
    write_u32(&arrival->stream.out, code);
    arrival_go_to(arrival, next);
    return mark;
}

void challenge_fail(struct arrival *arrival)
{
    delay_count_failure(arrival);
    arrival_refuse(arrival, (struct refusal){"28P01", .cause = arrival->doom},
                   "password authentication failed for user \"%s\"", arrival->names.user);
}

static void refuse_as_malformed(struct arrival *arrival, const char *what)
{
    arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"}, "malformed %s", what);
}

/* The same for a name every time, and made just as the salt of a listed plain password is. */
static void invent_salt(struct arrival *arrival)
{
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_hmac(DIGEST_BYTES(settings_of(arrival)->login.mock_key), bytes_of_text(arrival->names.user),
                digest);
    const struct herd_admission_settings *mock = &settings_of(arrival)->admission;
    arrival->secret.salt =
        (struct herd_salt){.iterations = mock->mock_iterations, .size = mock->mock_salt_size};
    memcpy(arrival->secret.salt.bytes, digest, size_min(mock->mock_salt_size, sizeof digest));
}

static void ask_for_scram(struct arrival *arrival)
{
    if (!arrival->secret.has_scram)
        invent_salt(arrival);
    struct buffer *out = &arrival->stream.out;
    size_t mark = request_begin(arrival, AUTHENTICATION_SASL, STEP_SCRAM_FIRST);
    if (tls_channel(&arrival->stream).size > 0)
        write_text(out, SCRAM_BOUND_MECHANISM);
    write_text(out, SCRAM_MECHANISM);
    write_u8(out, 0);
    message_end(out, mark);
}

static void ask_for_md5(struct arrival *arrival)
{
    random_fill(arrival->md5_salt, sizeof arrival->md5_salt);
    size_t mark = request_begin(arrival, AUTHENTICATION_MD5, STEP_MD5);
    write_bytes(&arrival->stream.out, BODY_OF(arrival->md5_salt));
    message_end(&arrival->stream.out, mark);
}

void challenge_with_secret(struct arrival *arrival)
{
    const struct herd_secret *secret = &arrival->secret;
    bool has_none = !secret->has_scram && !secret->has_md5;
    bool by_md5 = arrival->method == HERD_AUTH_MD5 &&
                  (has_none ? settings_of(arrival)->login.mock_md5 != 0 : secret->has_md5 != 0);
    if (arrival->doom == NULL && has_none)
        arrival->doom = "it has no password, or that has expired";
    else if (arrival->doom == NULL && !by_md5 && !secret->has_scram)
        arrival->doom = "its secret is an md5 hash, which needs auth.method = \"md5\"";
    if (by_md5)
        ask_for_md5(arrival);
    else
        ask_for_scram(arrival);
}

void challenge_for_password(struct arrival *arrival)
{
    if (stream_is_plain(&arrival->stream) && !peer_is_local(&arrival->peer))
        arrival_refuse(arrival, (struct refusal){"28000", .hint = "Connect with sslmode=require."},
                       "passthrough authentication takes a password only over SSL or loopback");
    else
        message_end(&arrival->stream.out, request_begin(arrival, AUTHENTICATION_PASSWORD, STEP_PASSWORD));
}

static void take_scram_first(struct arrival *arrival, struct bytes message)
{
    struct client_first first;
    if (!sasl_parse_client_first(message, &first) || arrival->binds != (first.binding == 'p')) {
        refuse_as_malformed(arrival, "SCRAM message");
    } else if (first.binding == 'y' && tls_channel(&arrival->stream).size > 0) {
        /* Someone between us has removed our offer. */
        arrival_refuse(arrival, (struct refusal){.sqlstate = "28000"},
                       "SCRAM channel binding negotiation error");
    } else {
        size_t mark = request_begin(arrival, AUTHENTICATION_SASL_CONTINUE, STEP_SCRAM_FINAL);
        scram_challenge(&arrival->scram, &first, &arrival->secret.salt, &arrival->stream.out);
        message_end(&arrival->stream.out, mark);
    }
}

static void take_mechanism(struct arrival *arrival, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *mechanism = read_text(&reader);
    struct bytes message = read_value(&reader);
    arrival->binds = tls_channel(&arrival->stream).size > 0 && strcmp(mechanism, SCRAM_BOUND_MECHANISM) == 0;
    if (!arrival->binds && strcmp(mechanism, SCRAM_MECHANISM) != 0) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"},
                       "client selected an invalid SASL authentication mechanism");
    } else if (!reader_finished(&reader)) {
        refuse_as_malformed(arrival, "SCRAM message");
    } else if (message.data == NULL) { /* an empty challenge asks for it */
        size_t mark = request_begin(arrival, AUTHENTICATION_SASL_CONTINUE, STEP_SCRAM_LATE_FIRST);
        message_end(&arrival->stream.out, mark);
    } else {
        take_scram_first(arrival, message);
    }
}

static void take_scram_final(struct arrival *arrival, struct bytes message)
{
    const struct herd_secret *secret = &arrival->secret;
    struct herd_keys *proved = &arrival->proved;
    enum scram_verdict verdict = scram_check_proof(&arrival->scram, message, tls_channel(&arrival->stream),
                                                   secret, proved->client_key);
    if (verdict == SCRAM_MALFORMED) {
        refuse_as_malformed(arrival, "SCRAM message");
    } else if (verdict == SCRAM_WRONG_CHANNEL) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "28000"}, "SCRAM channel binding check failed");
    } else if (verdict == SCRAM_PROVED && arrival->doom == NULL) {
        size_t mark = request_begin(arrival, AUTHENTICATION_SASL_FINAL, STEP_WAITING);
        scram_sign(&arrival->scram, &arrival->stream.out);
        message_end(&arrival->stream.out, mark);
        proved->has_scram = !secret->derived;
        proved->salt = secret->salt;
        memcpy(proved->server_key, secret->server_key, sizeof proved->server_key);
        admit(arrival);
    } else {
        challenge_fail(arrival);
    }
}

static void take_md5(struct arrival *arrival, const char *response)
{
    const struct herd_secret *secret = &arrival->secret;
    uint8_t expected[3 + HERD_MD5_DIGITS] = "md5";
    digest_md5(BODY_OF(secret->md5), BODY_OF(arrival->md5_salt), expected + 3);
    bool matches = strlen(response) == sizeof expected && secrets_equal(response, expected, sizeof expected);
    if (!matches || !secret->has_md5 || arrival->doom != NULL) {
        challenge_fail(arrival);
        return;
    }
    arrival->proved.has_md5 = !secret->derived;
    memcpy(arrival->proved.md5, secret->md5, sizeof secret->md5);
    admit(arrival);
}

static void take_password_message(struct arrival *arrival, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *text = read_text(&reader);
    if (!reader_finished(&reader)) {
        refuse_as_malformed(arrival, "password packet");
    } else if (text[0] == '\0') {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "28P01"}, "empty password returned by client");
    } else if (arrival->step == STEP_MD5) {
        take_md5(arrival, text);
    } else {
        arrival->password = secret_copy(bytes_of_text(text));
        passthrough_check(arrival);
    }
}

bool challenge_read_response(struct arrival *arrival)
{
    struct buffer *in = &arrival->stream.in;
    struct frame frame;
    enum frame_status status = frame_peek(buffer_bytes(in), &frame);
    if (status == FRAME_INCOMPLETE)
        return false;
    uint32_t limit = arrival->step == STEP_PASSWORD ? HERD_PASSWORD_MAX : SASL_MAX_SIZE;
    bool holds_proof = arrival->step == STEP_SCRAM_FINAL || arrival->step == STEP_MD5;
    if (frame.type == 'X') {
        arrival_go_to(arrival, STEP_OVER);
    } else if (frame.type != 'p') {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"},
                       "expected password response, got message type %d", (uint8_t)frame.type);
    } else if (status == FRAME_INVALID || frame.body_size > limit) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "08P01"},
                       "invalid length of password message (the limit is %u bytes)", limit);
    } else if (status == FRAME_PARTIAL) {
        return false;
    } else if (!holds_proof || !delay_if_guessing(arrival)) {
        if (arrival->step == STEP_SCRAM_FIRST)
            take_mechanism(arrival, frame.body);
        else if (arrival->step == STEP_SCRAM_LATE_FIRST)
            take_scram_first(arrival, frame.body);
        else if (arrival->step == STEP_SCRAM_FINAL)
            take_scram_final(arrival, frame.body);
        else
            take_password_message(arrival, frame.body);
        explicit_bzero(buffer_data(in), frame_size(&frame));
        buffer_consume(in, frame_size(&frame));
    }
    return true;
}
