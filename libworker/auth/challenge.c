/* Asking a client for its password or a proof of it. A user who cannot log in is led through the same
 * exchange, and gets the same error, as one whose password is wrong. */
#include "auth/pending_login.h"
#include "base/random.h"
#include "credentials/digest.h"
#include "credentials/policy.h"
#include "protocol/frame.h"
#include "protocol/writer.h"
#include "tls/transport.h"

enum {
    TOKEN_MAX_SIZE = 65535 /* as in PostgreSQL; tickets of Active Directory list their user's groups */
};

static size_t request_begin(struct pending_login *login, uint32_t code, enum step next)
{
    size_t mark = message_begin(&login->stream.out, 'R');
    write_u32(&login->stream.out, code);
    login_go_to(login, next);
    return mark;
}

void challenge_fail(struct pending_login *login)
{
    delay_count_failure(login);
    login_refuse(login, (struct refusal){"28P01", .cause = login->failure_cause},
                 "password authentication failed for user \"%s\"", login->names.user);
}

static void refuse_as_malformed(struct pending_login *login, const char *what)
{
    login_refuse(login, (struct refusal){.sqlstate = "08P01"}, "malformed %s", what);
}

/* The same for a name every time, and made just as the salt of a listed plain password is. */
static void invent_salt(struct pending_login *login)
{
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_hmac(DIGEST_BYTES(settings_of(login)->login.mock_key), bytes_of_text(login->names.user), digest);
    const struct herd_admission_settings *mock = &settings_of(login)->admission;
    login->secret.salt =
        (struct herd_salt){.iterations = mock->mock_iterations, .size = mock->mock_salt_size};
    memcpy(login->secret.salt.bytes, digest, size_min(mock->mock_salt_size, sizeof digest));
}

static void ask_for_scram(struct pending_login *login)
{
    if (!login->secret.has_scram)
        invent_salt(login);
    struct buffer *out = &login->stream.out;
    size_t mark = request_begin(login, AUTHENTICATION_SASL, STEP_SCRAM_FIRST);
    if (tls_channel(&login->stream).size > 0)
        write_text(out, SCRAM_BOUND_MECHANISM);
    write_text(out, SCRAM_MECHANISM);
    write_u8(out, 0);
    message_end(out, mark);
}

static void ask_for_md5(struct pending_login *login)
{
    random_fill(login->md5_salt, sizeof login->md5_salt);
    size_t mark = request_begin(login, AUTHENTICATION_MD5, STEP_MD5);
    write_bytes(&login->stream.out, BODY_OF(login->md5_salt));
    message_end(&login->stream.out, mark);
}

void challenge_with_secret(struct pending_login *login)
{
    const struct herd_secret *secret = &login->secret;
    bool has_none = !secret->has_scram && !secret->has_md5;
    bool by_md5 = login->rule.method == HERD_AUTH_MD5 &&
                  (has_none ? settings_of(login)->login.mock_md5 != 0 : secret->has_md5 != 0);
    if (login->failure_cause == NULL && has_none)
        login->failure_cause = "it has no password, or that has expired";
    else if (login->failure_cause == NULL && !by_md5 && !secret->has_scram)
        login->failure_cause = "its secret is an md5 hash, which needs auth.method = \"md5\"";
    if (by_md5)
        ask_for_md5(login);
    else
        ask_for_scram(login);
}

static bool refuse_if_overheard(struct pending_login *login, const char *secret)
{
    if (stream_is_plain(&login->stream) && !peer_is_local(&login->peer))
        login_refuse(login, (struct refusal){"28000", .hint = "Connect with sslmode=require."},
                     "the pooler takes a %s only over SSL or loopback", secret);
    return login->step == STEP_OVER;
}

void challenge_for_password(struct pending_login *login)
{
    if (!refuse_if_overheard(login, "password"))
        message_end(&login->stream.out, request_begin(login, AUTHENTICATION_PASSWORD, STEP_PASSWORD));
}

void challenge_for_ticket(struct pending_login *login)
{
    message_end(&login->stream.out, request_begin(login, AUTHENTICATION_GSS, STEP_TOKEN));
}

void challenge_for_bearer_token(struct pending_login *login)
{
    if (refuse_if_overheard(login, "bearer token"))
        return;
    struct buffer *out = &login->stream.out;
    size_t mark = request_begin(login, AUTHENTICATION_SASL, STEP_TOKEN);
    write_text(out, "OAUTHBEARER");
    write_u8(out, 0);
    message_end(out, mark);
}

static void take_scram_first(struct pending_login *login, struct bytes message)
{
    struct client_first first;
    if (!sasl_parse_client_first(message, &first) || login->binds != (first.binding == 'p')) {
        refuse_as_malformed(login, "SCRAM message");
    } else if (first.binding == 'y' && tls_channel(&login->stream).size > 0) {
        /* Someone between us has removed our offer. */
        login_refuse(login, (struct refusal){.sqlstate = "28000"}, "SCRAM channel binding negotiation error");
    } else {
        size_t mark = request_begin(login, AUTHENTICATION_SASL_CONTINUE, STEP_SCRAM_FINAL);
        scram_challenge(&login->scram, &first, &login->secret.salt, &login->stream.out);
        message_end(&login->stream.out, mark);
    }
}

static void take_mechanism(struct pending_login *login, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *mechanism = read_text(&reader);
    struct bytes message = read_value(&reader);
    login->binds = tls_channel(&login->stream).size > 0 && strcmp(mechanism, SCRAM_BOUND_MECHANISM) == 0;
    if (!login->binds && strcmp(mechanism, SCRAM_MECHANISM) != 0) {
        login_refuse(login, (struct refusal){.sqlstate = "08P01"},
                     "client selected an invalid SASL authentication mechanism");
    } else if (!reader_finished(&reader)) {
        refuse_as_malformed(login, "SCRAM message");
    } else if (message.data == NULL) { /* an empty challenge asks for it */
        size_t mark = request_begin(login, AUTHENTICATION_SASL_CONTINUE, STEP_SCRAM_LATE_FIRST);
        message_end(&login->stream.out, mark);
    } else {
        take_scram_first(login, message);
    }
}

static void take_scram_final(struct pending_login *login, struct bytes message)
{
    const struct herd_secret *secret = &login->secret;
    struct herd_keys *proved = &login->proved;
    enum scram_verdict verdict =
        scram_check_proof(&login->scram, message, tls_channel(&login->stream), secret, proved->client_key);
    if (verdict == SCRAM_MALFORMED) {
        refuse_as_malformed(login, "SCRAM message");
    } else if (verdict == SCRAM_WRONG_CHANNEL) {
        login_refuse(login, (struct refusal){.sqlstate = "28000"}, "SCRAM channel binding check failed");
    } else if (verdict == SCRAM_PROVED && login->failure_cause == NULL) {
        size_t mark = request_begin(login, AUTHENTICATION_SASL_FINAL, STEP_WAITING);
        scram_sign(&login->scram, &login->stream.out);
        message_end(&login->stream.out, mark);
        proved->has_scram = !secret->derived;
        proved->salt = secret->salt;
        memcpy(proved->server_key, secret->server_key, sizeof proved->server_key);
        login_go_to(login, STEP_ADMISSION);
    } else {
        challenge_fail(login);
    }
}

static void take_md5(struct pending_login *login, const char *response)
{
    const struct herd_secret *secret = &login->secret;
    uint8_t expected[3 + HERD_MD5_DIGITS] = "md5";
    digest_md5(BODY_OF(secret->md5), BODY_OF(login->md5_salt), expected + 3);
    bool matches = strlen(response) == sizeof expected && secrets_equal(response, expected, sizeof expected);
    if (!matches || !secret->has_md5 || login->failure_cause != NULL) {
        challenge_fail(login);
        return;
    }
    login->proved.has_md5 = !secret->derived;
    memcpy(login->proved.md5, secret->md5, sizeof secret->md5);
    login_go_to(login, STEP_ADMISSION);
}

static void take_password_message(struct pending_login *login, struct bytes body)
{
    struct reader reader = reader_of(body);
    const char *text = read_text(&reader);
    if (!reader_finished(&reader)) {
        refuse_as_malformed(login, "password packet");
    } else if (text[0] == '\0') {
        login_refuse(login, (struct refusal){.sqlstate = "28P01"}, "empty password returned by client");
    } else if (login->step == STEP_MD5) {
        take_md5(login, text);
    } else {
        login->password = secret_copy(bytes_of_text(text));
        login_go_to(login, STEP_CHECK_PASSWORD);
    }
}

static uint32_t response_limit(enum step step)
{
    if (step == STEP_TOKEN)
        return TOKEN_MAX_SIZE;
    return step == STEP_PASSWORD ? HERD_PASSWORD_MAX : SASL_MAX_SIZE;
}

bool challenge_read_response(struct pending_login *login)
{
    struct buffer *in = &login->stream.in;
    struct frame frame;
    enum frame_status status = frame_peek(buffer_bytes(in), &frame);
    if (status == FRAME_INCOMPLETE)
        return false;
    uint32_t limit = response_limit(login->step);
    bool holds_proof = login->step == STEP_SCRAM_FINAL || login->step == STEP_MD5;
    if (frame.type == 'X') {
        login_go_to(login, STEP_OVER);
    } else if (frame.type != 'p') {
        login_refuse(login, (struct refusal){.sqlstate = "08P01"},
                     "expected password response, got message type %d", (uint8_t)frame.type);
    } else if (status == FRAME_INVALID || frame.body_size > limit) {
        login_refuse(login, (struct refusal){.sqlstate = "08P01"},
                     "invalid length of password message (the limit is %u bytes)", limit);
    } else if (status == FRAME_PARTIAL) {
        return false;
    } else if (!holds_proof || !delay_if_guessing(login, login->step)) {
        if (login->step == STEP_SCRAM_FIRST)
            take_mechanism(login, frame.body);
        else if (login->step == STEP_SCRAM_LATE_FIRST)
            take_scram_first(login, frame.body);
        else if (login->step == STEP_SCRAM_FINAL)
            take_scram_final(login, frame.body);
        else if (login->step == STEP_TOKEN)
            delegated_check_token(login, frame.body);
        else
            take_password_message(login, frame.body);
        explicit_bzero(buffer_data(in), frame_size(&frame));
        buffer_consume(in, frame_size(&frame));
    }
    return true;
}
