/* Answering a server's requests for authentication, as far as the backend's URL permits. */
#include "login/dialer.h"
#include "login/digest.h"
#include "login/tls.h"
#include "wire/reader.h"
#include "wire/writer.h"

static bool is_permitted(struct dial *dial, enum herd_server_method method, const char *name)
{
    const struct herd_backend_login *backend = &dial_backend(dial)->login;
    if (dial->exchange.proof != PROOF_NONE)
        dial_fail(dial, DIAL_REFUSED, "08P01", "it broke off the authentication exchange");
    else if ((backend->refused_methods & method) == HERD_SERVER_ASKS_NOTHING && backend->no_secrets)
        dial_fail(dial, DIAL_REFUSED, "28000",
                  "it asks for no password, which stored_secrets=off does not allow");
    else if (backend->refused_methods & method)
        dial_fail(dial, DIAL_REFUSED, "28000", "it asks for %s, which require_auth does not allow", name);
    else if (backend->channel_binding == HERD_BINDING_REQUIRE && method != HERD_SERVER_ASKS_SCRAM)
        dial_fail(dial, DIAL_REFUSED, "28000", "channel binding is required, but it asks for %s", name);
    return dial->step != DIAL_OVER;
}

/* Past the stream's own buffer, which would not be wiped. */
static void send_secret(struct dial *dial, struct bytes secret)
{
    struct stream *stream = &dial->stream;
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
    dial->exchange.proof = PROOF_SENT;
}

static void send_password(struct dial *dial)
{
    if (!is_permitted(dial, HERD_SERVER_ASKS_PASSWORD, "a password in clear"))
        return;
    if (!dial_is_local(dial) && !tls_peer_is_verified(&dial->stream) &&
        !dial_backend(dial)->login.password_in_clear)
        dial_fail(dial, DIAL_REFUSED, "28000",
                  "it asks for a password in clear, and has not shown who it is; use sslmode=verify-full, or "
                  "allow it with require_auth=password");
    else if (credentials_find_password(dial))
        send_secret(dial, bytes_of_text(dial->exchange.password));
}

static void send_md5(struct dial *dial, struct bytes salt)
{
    uint8_t hash[HERD_MD5_DIGITS];
    if (!is_permitted(dial, HERD_SERVER_ASKS_MD5, "md5") || !credentials_find_md5(dial, hash))
        return;
    uint8_t response[3 + HERD_MD5_DIGITS] = "md5";
    digest_md5(BODY_OF(hash), salt, response + 3);
    explicit_bzero(hash, sizeof hash);
    send_secret(dial, BODY_OF(response));
}

static void begin_scram(struct dial *dial, struct reader *mechanisms)
{
    if (!is_permitted(dial, HERD_SERVER_ASKS_SCRAM, "SCRAM"))
        return;
    bool offers_plain = false;
    bool offers_binding = false;
    for (const char *name = NULL; (name = read_text(mechanisms))[0] != '\0';) {
        offers_plain = offers_plain || strcmp(name, SCRAM_MECHANISM) == 0;
        offers_binding = offers_binding || strcmp(name, SCRAM_BOUND_MECHANISM) == 0;
    }
    uint32_t policy = dial_backend(dial)->login.channel_binding;
    bool can_bind = policy != HERD_BINDING_DISABLE && tls_channel(&dial->stream).size > 0;
    bool binds = can_bind && offers_binding;
    if (!binds && policy == HERD_BINDING_REQUIRE) {
        dial_fail(dial, DIAL_REFUSED, "28000", "channel binding is required, but it offers none");
        return;
    }
    if (!binds && !offers_plain) {
        dial_fail(dial, DIAL_REFUSED, "28000", "none of its SASL authentication mechanisms is supported");
        return;
    }
    char binding = can_bind ? 'y' : 'n';
    size_t mark = message_begin(&dial->stream.out, 'p');
    scram_greet(&dial->exchange.scram, binds ? 'p' : binding, &dial->stream.out);
    message_end(&dial->stream.out, mark);
    dial->exchange.proof = PROOF_SCRAM_GREETED;
}

static void continue_scram(struct dial *dial, struct bytes challenge)
{
    struct credential_exchange *exchange = &dial->exchange;
    struct herd_salt salt;
    if (exchange->proof != PROOF_SCRAM_GREETED || !scram_read_challenge(&exchange->scram, challenge, &salt)) {
        dial_fail(dial, DIAL_REFUSED, "08P01", "its SCRAM challenge is malformed, or asks for too much work");
        return;
    }
    if (!credentials_find_scram_keys(dial, &salt))
        return;
    size_t mark = message_begin(&dial->stream.out, 'p');
    scram_prove(&exchange->scram, challenge, tls_channel(&dial->stream), &exchange->keys, &dial->stream.out);
    message_end(&dial->stream.out, mark);
    exchange->proof = PROOF_SCRAM_SENT;
}

static void finish_scram(struct dial *dial, struct bytes signature)
{
    struct credential_exchange *exchange = &dial->exchange;
    if (exchange->proof != PROOF_SCRAM_SENT || !scram_check_signature(&exchange->scram, signature)) {
        dial_fail(dial, DIAL_REFUSED, "28000", "its SCRAM signature is incorrect");
        return;
    }
    exchange->proof = PROOF_SCRAM_CONFIRMED;
    credentials_confirmed(dial);
}

static void take_success(struct dial *dial)
{
    enum proof proof = dial->exchange.proof;
    bool has_proved = proof == PROOF_SENT || proof == PROOF_SCRAM_CONFIRMED;
    if (!has_proved && !is_permitted(dial, HERD_SERVER_ASKS_NOTHING, "no password"))
        return;
    if (!has_proved && dial->trial_password != NULL)
        dial_fail(dial, DIAL_REFUSED, "28000",
                  "it asks the pooler for no password, so passthrough authentication cannot check one");
    else
        dial_go_to(dial, DIAL_STARTING);
}

void dial_answer_challenge(struct dial *dial, struct bytes request)
{
    struct reader reader = reader_of(request);
    uint32_t code = read_u32(&reader);
    if (code == AUTHENTICATION_OK && reader_finished(&reader))
        take_success(dial);
    else if (credentials_are_due(dial))
        credentials_fetch(dial);
    else if (code == AUTHENTICATION_PASSWORD && reader_finished(&reader))
        send_password(dial);
    else if (code == AUTHENTICATION_MD5 && reader.left == 4)
        send_md5(dial, read_rest(&reader));
    else if (code == AUTHENTICATION_SASL)
        begin_scram(dial, &reader);
    else if (code == AUTHENTICATION_SASL_CONTINUE)
        continue_scram(dial, read_rest(&reader));
    else if (code == AUTHENTICATION_SASL_FINAL)
        finish_scram(dial, read_rest(&reader));
    else
        dial_fail(dial, DIAL_REFUSED, "28000", "authentication method %u is not supported", code);
    stream_flush(&dial->stream);
}
