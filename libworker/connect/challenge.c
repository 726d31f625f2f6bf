/* Answering a server's requests for authentication, as far as the backend's URL permits. */
#include "connect/attempt.h"
#include "credentials/digest.h"
#include "protocol/reader.h"
#include "protocol/writer.h"
#include "tls/transport.h"

static bool is_permitted(struct connect_attempt *attempt, enum herd_server_method method, const char *name)
{
    const struct herd_backend_login *backend = &connect_backend(attempt)->login;
    if (attempt->exchange.proof != PROOF_NONE)
        connect_fail(attempt, CONNECT_REFUSED, "08P01", "it broke off the authentication exchange");
    else if ((backend->refused_methods & method) == HERD_SERVER_ASKS_NOTHING && backend->no_secrets)
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "it asks for no password, which stored_secrets=off does not allow");
    else if (backend->refused_methods & method)
        connect_fail(attempt, CONNECT_REFUSED, "28000", "it asks for %s, which require_auth does not allow",
                     name);
    else if (backend->channel_binding == HERD_BINDING_REQUIRE && method != HERD_SERVER_ASKS_SCRAM)
        connect_fail(attempt, CONNECT_REFUSED, "28000", "channel binding is required, but it asks for %s",
                     name);
    return attempt->step != CONNECT_OVER;
}

/* Past the stream's own buffer, which would not be wiped. */
static void send_secret(struct connect_attempt *attempt, struct bytes secret)
{
    struct stream *stream = &attempt->stream;
    struct buffer message = {0};
    buffer_reserve(&message, secret.size + 8);
    write_header(&message, 'p', secret.size + 1);
    write_bytes(&message, secret);
    write_u8(&message, 0);
    size_t size = buffer_size(&message);
    ssize_t count =
        buffer_size(&stream->out) == 0 ? stream->transport->send(stream, buffer_data(&message), size) : 0;
    size_t sent = count > 0 ? (size_t)count : 0;
    buffer_append(&stream->out, buffer_data(&message) + sent, size - sent);
    explicit_bzero(buffer_data(&message), size);
    buffer_release(&message);
    attempt->exchange.proof = PROOF_SENT;
}

static void send_password(struct connect_attempt *attempt)
{
    if (!is_permitted(attempt, HERD_SERVER_ASKS_PASSWORD, "a password in clear"))
        return;
    if (!connect_is_local(attempt) && !tls_peer_is_verified(&attempt->stream) &&
        !connect_backend(attempt)->login.password_in_clear)
        connect_fail(
            attempt, CONNECT_REFUSED, "28000",
            "it asks for a password in clear, and has not shown who it is; use sslmode=verify-full, or "
            "allow it with require_auth=password");
    else if (credentials_find_password(attempt))
        send_secret(attempt, bytes_of_text(attempt->exchange.password));
}

static void send_md5(struct connect_attempt *attempt, struct bytes salt)
{
    uint8_t hash[HERD_MD5_DIGITS];
    if (!is_permitted(attempt, HERD_SERVER_ASKS_MD5, "md5") || !credentials_find_md5(attempt, hash))
        return;
    uint8_t response[3 + HERD_MD5_DIGITS] = "md5";
    digest_md5(BODY_OF(hash), salt, response + 3);
    explicit_bzero(hash, sizeof hash);
    send_secret(attempt, BODY_OF(response));
}

static void begin_scram(struct connect_attempt *attempt, struct reader *mechanisms)
{
    if (!is_permitted(attempt, HERD_SERVER_ASKS_SCRAM, "SCRAM"))
        return;
    bool offers_plain = false;
    bool offers_binding = false;
    for (const char *name = NULL; (name = read_text(mechanisms))[0] != '\0';) {
        offers_plain = offers_plain || strcmp(name, SCRAM_MECHANISM) == 0;
        offers_binding = offers_binding || strcmp(name, SCRAM_BOUND_MECHANISM) == 0;
    }
    uint32_t policy = connect_backend(attempt)->login.channel_binding;
    bool can_bind = policy != HERD_BINDING_DISABLE && tls_channel(&attempt->stream).size > 0;
    bool binds = can_bind && offers_binding;
    if (!binds && policy == HERD_BINDING_REQUIRE) {
        connect_fail(attempt, CONNECT_REFUSED, "28000", "channel binding is required, but it offers none");
        return;
    }
    if (!binds && !offers_plain) {
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "none of its SASL authentication mechanisms is supported");
        return;
    }
    char binding = can_bind ? 'y' : 'n';
    size_t mark = message_begin(&attempt->stream.out, 'p');
    scram_write_client_first(&attempt->exchange.scram, binds ? 'p' : binding, &attempt->stream.out);
    message_end(&attempt->stream.out, mark);
    attempt->exchange.proof = PROOF_SCRAM_BEGUN;
}

static void continue_scram(struct connect_attempt *attempt, struct bytes challenge)
{
    struct credential_exchange *exchange = &attempt->exchange;
    struct herd_salt salt;
    if (exchange->proof != PROOF_SCRAM_BEGUN || !scram_read_challenge(&exchange->scram, challenge, &salt)) {
        connect_fail(attempt, CONNECT_REFUSED, "08P01",
                     "its SCRAM challenge is malformed, or asks for too much work");
        return;
    }
    if (!credentials_find_scram_keys(attempt, &salt))
        return;
    size_t mark = message_begin(&attempt->stream.out, 'p');
    scram_prove(&exchange->scram, challenge, tls_channel(&attempt->stream), &exchange->keys,
                &attempt->stream.out);
    message_end(&attempt->stream.out, mark);
    exchange->proof = PROOF_SCRAM_SENT;
}

static void finish_scram(struct connect_attempt *attempt, struct bytes signature)
{
    struct credential_exchange *exchange = &attempt->exchange;
    if (exchange->proof != PROOF_SCRAM_SENT || !scram_check_signature(&exchange->scram, signature)) {
        connect_fail(attempt, CONNECT_REFUSED, "28000", "its SCRAM signature is incorrect");
        return;
    }
    exchange->proof = PROOF_SCRAM_CONFIRMED;
    credentials_confirmed(attempt);
}

static void take_success(struct connect_attempt *attempt)
{
    enum proof proof = attempt->exchange.proof;
    bool has_proved = proof == PROOF_SENT || proof == PROOF_SCRAM_CONFIRMED;
    if (!has_proved && !is_permitted(attempt, HERD_SERVER_ASKS_NOTHING, "no password"))
        return;
    if (!has_proved && attempt->password_to_check != NULL)
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "it asks the pooler for no password, so passthrough authentication cannot check one");
    else
        connect_go_to(attempt, CONNECT_STARTING);
}

void connect_answer_challenge(struct connect_attempt *attempt, struct bytes request)
{
    struct reader reader = reader_of(request);
    uint32_t code = read_u32(&reader);
    if (code == AUTHENTICATION_OK && reader_finished(&reader))
        take_success(attempt);
    else if (credentials_are_due(attempt))
        credentials_fetch(attempt);
    else if (code == AUTHENTICATION_PASSWORD && reader_finished(&reader))
        send_password(attempt);
    else if (code == AUTHENTICATION_MD5 && reader.left == 4)
        send_md5(attempt, read_rest(&reader));
    else if (code == AUTHENTICATION_SASL)
        begin_scram(attempt, &reader);
    else if (code == AUTHENTICATION_SASL_CONTINUE)
        continue_scram(attempt, read_rest(&reader));
    else if (code == AUTHENTICATION_SASL_FINAL)
        finish_scram(attempt, read_rest(&reader));
    else
        connect_fail(attempt, CONNECT_REFUSED, "28000", "authentication method %u is not supported", code);
    stream_flush(&attempt->stream);
}
