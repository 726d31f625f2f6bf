/* Finding what to log in to a server with: a password, or what a client has proved. */
#include "base/clock.h"
#include "login/dialer.h"
#include "login/digest.h"
#include "login/policy.h"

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
    exchange->password_is_a_clients = false;
    const char *password = find_password(dial);
    secret_free(exchange->password);
    exchange->password = password[0] != '\0' ? secret_copy(bytes_of_text(password)) : NULL;
}

static void ask(struct dial *dial, struct record record, uint64_t patience_ns,
                void (*answered)(struct question *, const struct record *))
{
    dial_go_to(dial, DIAL_WAITING);
    dial->question.answered = answered;
    question_ask(&dial->gate->questions, &dial->question, record, patience_ns);
}

static void on_keys(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    struct credential_exchange *exchange = &dial->exchange;
    bool takes_password = exchange->password == NULL || exchange->password_is_a_clients;
    if (answer != NULL) {
        struct herd_keys keys;
        record_read_body(answer, &keys, sizeof keys);
        keyring_add(&dial->gate->keyring, &keys, takes_password ? answer->tail : (struct bytes){0});
        explicit_bzero(&keys, sizeof keys);
    }
    if (takes_password)
        credentials_choose(dial);
    dial_go_to(dial, DIAL_AUTHENTICATING);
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

/* What came from a client may have been replaced by a later client of another worker. */
static bool ask_for_newer(struct dial *dial)
{
    const struct credentials *known = known_credentials(dial);
    bool has_a_clients_hash = dial->exchange.password == NULL && known != NULL && known->keys.has_md5;
    return (has_a_clients_hash || dial->exchange.password_is_a_clients) &&
           ask_for_keys(dial, RENEWAL_PATIENCE_NS);
}

bool credentials_find_password(struct dial *dial)
{
    if (dial->exchange.password != NULL)
        return !ask_for_newer(dial);
    lack_credentials(dial, "a password in clear", "use auth.method = \"passthrough\"");
    return false;
}

static bool recall_md5(struct dial *dial, uint8_t hash[HERD_MD5_DIGITS])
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

bool credentials_find_md5(struct dial *dial, uint8_t hash[HERD_MD5_DIGITS])
{
    if (ask_for_newer(dial))
        return false;
    if (recall_md5(dial, hash))
        return true;
    lack_credentials(dial, "md5", "let it log in to the pooler with the server's md5 secret");
    return false;
}

static void on_prepared(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    if (answer != NULL && answer->tail.size > 0)
        dial->exchange.prepared = secret_copy(answer->tail);
    dial_go_to(dial, DIAL_AUTHENTICATING);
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

bool credentials_find_scram_keys(struct dial *dial, const struct herd_salt *salt)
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
    if (ask_for_newer(dial) || ask_for_keys(dial, BRIEF_PATIENCE_NS) || ask_for_preparation(dial))
        return false;
    const char *password = exchange->prepared != NULL ? exchange->prepared : exchange->password;
    scram_derive_keys(bytes_of_text(password), salt, &exchange->keys);
    return true;
}

void credentials_confirmed(struct dial *dial)
{
    if (shares_keys(dial))
        keyring_share(&dial->gate->keyring, &dial->exchange.keys, (struct bytes){0});
}

static void ask_for_password(struct dial *dial, void (*answered)(struct question *, const struct record *))
{
    struct herd_password_question body = {.backend_id = dial->pool.backend_id,
                                          .refused = dial->has_been_refused};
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
    dial_go_to(dial, DIAL_AUTHENTICATING);
    dial_run(dial);
}

bool credentials_are_due(const struct dial *dial)
{
    return dial->gate->process->settings->login.asks_for_passwords && !dial->has_fetched &&
           !dial->exchange.password_rotates && dial->trial_password == NULL;
}

void credentials_fetch(struct dial *dial)
{
    ask_for_password(dial, on_password);
}

static bool was_tried(const struct dial *dial, struct bytes password)
{
    return dial->exchange.password != NULL && bytes_equal(password, bytes_of_text(dial->exchange.password));
}

static void on_new_password(struct question *question, const struct record *answer)
{
    struct dial *dial = CONTAINER_OF(question, struct dial, question);
    dial_go_to(dial, DIAL_OVER);
    if (answer != NULL && answer->tail.size > 0 && !was_tried(dial, answer->tail)) {
        secret_free(dial->fetched_password);
        dial->fetched_password = secret_copy(answer->tail);
        dial_go_to(dial, DIAL_TO_CONNECT);
    }
    dial_run(dial);
}

void credentials_refused(struct dial *dial)
{
    struct credential_exchange *exchange = &dial->exchange;
    bool may_retry = !dial->has_been_refused;
    dial->has_been_refused = true;
    if (exchange->password_is_a_clients) {
        keyring_drop_password(&dial->gate->keyring, &exchange->keys, bytes_of_text(exchange->password));
        const char *other = find_password(dial);
        if (may_retry && other[0] != '\0' && !was_tried(dial, bytes_of_text(other)))
            dial_go_to(dial, DIAL_TO_CONNECT);
    } else if (exchange->password_rotates && may_retry) {
        ask_for_password(dial, on_new_password);
    }
}
