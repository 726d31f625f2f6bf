/* Answering a server's requests for authentication, with a password or with what a client has proved. */
#include "base/clock.h"
#include "login/dialer.h"
#include "login/digest.h"
#include "login/policy.h"
#include "login/tls.h"
#include "wire/reader.h"
#include "wire/writer.h"

/* For an answer that only saves work, one that may replace what is known, and one that is needed. */
static const uint64_t BRIEF_PATIENCE_NS = 50 * MILLISECOND;
static const uint64_t RENEWAL_PATIENCE_NS = 500 * MILLISECOND;
static const uint64_t PATIENCE_NS = 5 * SECOND;

void credentials_release(struct credential_exchange *exchange)
{
    scram_release(&exchange->scram);
    secret_free(exchange->password);
    secret_free(exchange->prepared);
    explicit_bzero(exchange, sizeof *exchange);
}

/* A proof made with a key is as good as the password to a host that relays it to the real server. */
static bool shares_keys(const struct dial *dial)
{
    return !dial_backend(dial)->login.no_secrets ||
           policy_realm(dial->gate->process->settings, dial->pool.database)->is_foreign;
}

static const struct credentials *known_credentials(struct dial *dial)
{
    if (dial->trial_password != NULL || !shares_keys(dial))
        return NULL;
    return keyring_find(&dial->gate->keyring, &dial->exchange.keys);
}

static const char *find_password(struct dial *dial)
{
    const struct herd_settings *settings = dial->gate->process->settings;
    const struct herd_backend_login *backend = &dial_backend(dial)->login;
    bool is_owner = strcmp(snapshot_text(settings, backend->user), dial->pool.user) == 0;
    const char *own = snapshot_text(settings, is_owner ? backend->password : 0);
    if (dial->trial_password != NULL)
        return backend->no_secrets ? "" : dial->trial_password;
    if (backend->no_secrets)
        return own;

    const struct herd_account *account = policy_account(settings, dial->pool.user);
    const struct credentials *known = known_credentials(dial);
    herd_text from_file = account != NULL ? account->server_password : 0;
    if (dial->fetched_password != NULL || from_file != 0) {
        dial->exchange.password_rotates = true;
        return dial->fetched_password != NULL ? dial->fetched_password : snapshot_text(settings, from_file);
    }
    if (known != NULL && known->password != NULL) {
        dial->exchange.password_is_a_clients = true;
        return known->password;
    }
    const struct herd_realm *realm = policy_realm(settings, dial->pool.database);
    if (own[0] == '\0' && strcmp(snapshot_text(settings, realm->owner), dial->pool.user) == 0)
        own = snapshot_text(settings, realm->owner_password);
    return own[0] != '\0' || account == NULL ? own : snapshot_text(settings, account->password);
}

void credentials_choose(struct dial *dial)
{
    struct credential_exchange *exchange = &dial->exchange;
    const struct herd_realm *realm = policy_realm(dial->gate->process->settings, dial->pool.database);
    uint64_t trusted_id = realm->id & ~(uint64_t)HERD_REALM_UNTRUSTED;
    uint64_t id = dial_backend(dial)->login.no_secrets ? trusted_id | HERD_REALM_UNTRUSTED : trusted_id;
    exchange->keys = keys_of(id, dial->pool.user);
    const char *password = find_password(dial);
    secret_free(exchange->password);
    exchange->password = password[0] != '\0' ? secret_copy(bytes_of_text(password)) : NULL;
}

static void ask(struct dial *dial, struct record record, uint64_t patience_ns,
                void (*answered)(struct question *, const struct record *))
{
    dial->step = DIAL_WAITING;
    dial->question.answered = answered;
    question_ask(&dial->gate->questions, &dial->question, record, patience_ns);
}

static void on_keys(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    struct credential_exchange *exchange = &dial->exchange;
    if (answer != NULL) {
        struct herd_keys keys;
        record_read_body(answer, &keys, sizeof keys);
        keyring_add(&dial->gate->keyring, &keys,
                    exchange->password == NULL ? answer->tail : (struct bytes){0});
        explicit_bzero(&keys, sizeof keys);
    }
    if (exchange->password == NULL)
        credentials_choose(dial);
    dial->step = DIAL_AUTHENTICATING;
    dial_run(dial);
}

/* Returns false if that has been tried, or must not be. */
static bool ask_for_keys(struct dial *dial, uint64_t patience_ns)
{
    struct credential_exchange *exchange = &dial->exchange;
    if (exchange->asked_for_keys || dial->trial_password != NULL || !shares_keys(dial))
        return false;
    exchange->asked_for_keys = true;
    ask(dial, (struct record){.type = HERD_LOGIN_ASK_KEYS, .body = BODY_OF(exchange->keys)}, patience_ns,
        on_keys);
    return true;
}

static void lack_credentials(struct dial *dial, const char *method, const char *other_remedy)
{
    if (ask_for_keys(dial, PATIENCE_NS))
        return;
    if (dial_backend(dial)->login.no_secrets)
        dial_fail(dial, DIAL_REFUSED, "28000",
                  "it was added over the REST API, so it is given no stored password for user \"%s\"",
                  dial->pool.user);
    else
        dial_fail(dial, DIAL_REFUSED, "28000",
                  "it asks for %s, and the pooler has no password for user \"%s\"; give the user a "
                  "server_password, or %s",
                  method, dial->pool.user, other_remedy);
}

static bool is_permitted(struct dial *dial, enum herd_server_method method, const char *name)
{
    const struct herd_backend_login *backend = &dial_backend(dial)->login;
    if (dial->exchange.proof != PROOF_NONE)
        dial_fail(dial, DIAL_REFUSED, "08P01", "it broke off the authentication exchange");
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
    else if (dial->exchange.password == NULL)
        lack_credentials(dial, "a password in clear", "use auth.method = \"passthrough\"");
    else
        send_secret(dial, bytes_of_text(dial->exchange.password));
}

static bool find_md5(struct dial *dial, uint8_t hash[HERD_MD5_DIGITS])
{
    if (dial->exchange.password != NULL) {
        digest_md5(bytes_of_text(dial->exchange.password), bytes_of_text(dial->pool.user), hash);
        return true;
    }
    if (dial_backend(dial)->login.no_secrets)
        return false;
    const struct herd_account *account = policy_account(dial->gate->process->settings, dial->pool.user);
    const struct credentials *known = known_credentials(dial);
    if (account != NULL && account->secret.has_md5)
        memcpy(hash, account->secret.md5, HERD_MD5_DIGITS);
    else if (known != NULL && known->keys.has_md5)
        memcpy(hash, known->keys.md5, HERD_MD5_DIGITS);
    else
        return false;
    return true;
}

static void send_md5(struct dial *dial, struct bytes salt)
{
    uint8_t hash[HERD_MD5_DIGITS];
    if (!is_permitted(dial, HERD_SERVER_ASKS_MD5, "md5"))
        return;
    /* Unlike a SCRAM challenge, this one does not show that another worker has learnt a newer secret. */
    const struct credentials *known = known_credentials(dial);
    if (dial->exchange.password == NULL && known != NULL && known->keys.has_md5 &&
        ask_for_keys(dial, RENEWAL_PATIENCE_NS))
        return;
    if (!find_md5(dial, hash)) {
        lack_credentials(dial, "md5", "let it log in to the pooler with the server's md5 secret");
        return;
    }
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

static void on_prepared(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    if (answer != NULL && answer->tail.size > 0)
        dial->exchange.prepared = secret_copy(answer->tail);
    dial->step = DIAL_AUTHENTICATING;
    dial_run(dial);
}

/* SASLprep needs Unicode's tables, which the supervisor has. It leaves ASCII alone. */
static bool ask_for_preparation(struct dial *dial)
{
    struct credential_exchange *exchange = &dial->exchange;
    const char *letter = exchange->password;
    while (*letter != '\0' && (unsigned char)*letter < 0x80)
        letter++;
    if (*letter == '\0' || exchange->password_is_prepared)
        return false;
    exchange->password_is_prepared = true;
    struct herd_token ticket = {0};
    struct record record = {
        .type = HERD_LOGIN_ASK_PREPARED, .body = BODY_OF(ticket), .tail = bytes_of_text(exchange->password)};
    ask(dial, record, PATIENCE_NS, on_prepared);
    return true;
}

/* Returns false if the dial has failed, or must wait. */
static bool find_scram_keys(struct dial *dial, const struct herd_salt *salt)
{
    struct credential_exchange *exchange = &dial->exchange;
    const struct credentials *known = known_credentials(dial);
    if (known != NULL && known->keys.has_scram && memcmp(&known->keys.salt, salt, sizeof *salt) == 0) {
        exchange->keys = known->keys;
        return true;
    }
    if (exchange->password == NULL) {
        lack_credentials(dial, "SCRAM", "let it log in to the pooler with the server's present SCRAM secret");
        return false;
    }
    if (ask_for_keys(dial, BRIEF_PATIENCE_NS) || ask_for_preparation(dial))
        return false;
    const char *password = exchange->prepared != NULL ? exchange->prepared : exchange->password;
    scram_derive_keys(bytes_of_text(password), salt, &exchange->keys);
    return true;
}

static void continue_scram(struct dial *dial, struct bytes challenge)
{
    struct credential_exchange *exchange = &dial->exchange;
    struct herd_salt salt;
    if (exchange->proof != PROOF_SCRAM_GREETED || !scram_read_challenge(&exchange->scram, challenge, &salt)) {
        dial_fail(dial, DIAL_REFUSED, "08P01", "its SCRAM challenge is malformed, or asks for too much work");
        return;
    }
    if (!find_scram_keys(dial, &salt))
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
    if (shares_keys(dial))
        keyring_share(&dial->gate->keyring, &exchange->keys, (struct bytes){0});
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
        dial->step = DIAL_STARTING;
}

static void ask_for_password(struct dial *dial, void (*answered)(struct question *, const struct record *))
{
    struct herd_password_question body = {.backend_id = dial->pool.backend_id,
                                          .refused = dial->has_refetched};
    memcpy(body.user, dial->pool.user, sizeof body.user);
    dial->has_fetched = true;
    ask(dial, (struct record){.type = HERD_LOGIN_ASK_PASSWORD, .body = BODY_OF(body)}, PATIENCE_NS, answered);
}

static void on_password(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    if (answer != NULL && answer->tail.size > 0) {
        dial->fetched_password = secret_copy(answer->tail);
        credentials_choose(dial);
    }
    dial->step = DIAL_AUTHENTICATING;
    dial_run(dial);
}

static bool must_fetch_password(const struct dial *dial)
{
    return dial->gate->process->settings->login.asks_for_passwords && !dial->has_fetched &&
           !dial->exchange.password_rotates && dial->trial_password == NULL;
}

void credentials_answer(struct dial *dial, struct bytes request)
{
    struct reader reader = reader_of(request);
    uint32_t code = read_u32(&reader);
    if (code == AUTHENTICATION_OK && reader_finished(&reader))
        take_success(dial);
    else if (must_fetch_password(dial))
        ask_for_password(dial, on_password);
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

static void on_new_password(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    dial->step = DIAL_OVER;
    if (answer != NULL && answer->tail.size > 0 &&
        !bytes_equal(answer->tail, bytes_of_text(dial->exchange.password))) {
        secret_free(dial->fetched_password);
        dial->fetched_password = secret_copy(answer->tail);
        dial->step = DIAL_TO_CONNECT;
    }
    dial_run(dial);
}

void credentials_refused(struct dial *dial)
{
    struct credential_exchange *exchange = &dial->exchange;
    if (exchange->password_is_a_clients)
        keyring_drop_password(&dial->gate->keyring, &exchange->keys);
    if (!exchange->password_rotates || dial->has_refetched)
        return;
    dial->has_refetched = true;
    ask_for_password(dial, on_new_password);
}
