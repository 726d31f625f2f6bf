/* Finding what to log in to a server with: a password, or what a client has proved. */
#include "base/clock.h"
#include "connect/attempt.h"
#include "credentials/digest.h"
#include "credentials/policy.h"

/* For an answer that only saves work, one that may replace what is known, and one that is needed. */
static const uint64_t BRIEF_TIMEOUT_NS = 50 * MILLISECOND;
static const uint64_t RENEWAL_TIMEOUT_NS = 500 * MILLISECOND;
static const uint64_t TIMEOUT_NS = 5 * SECOND;

void credentials_release(struct credential_exchange *exchange)
{
    scram_release(&exchange->scram);
    secret_free(exchange->password);
    secret_free(exchange->prepared);
    explicit_bzero(exchange, sizeof *exchange);
}

/* A proof made with a key is as good as the password to a host that relays it to the real server. */
static bool shares_keys(const struct connect_attempt *attempt)
{
    return !connect_backend(attempt)->login.no_secrets ||
           policy_realm(attempt->connector->process->settings, attempt->pool.database)->is_foreign;
}

static const struct credentials *known_credentials(struct connect_attempt *attempt)
{
    if (attempt->password_to_check != NULL || !shares_keys(attempt))
        return NULL;
    return keyring_find(&attempt->connector->keyring, &attempt->exchange.keys);
}

static const char *find_password(struct connect_attempt *attempt)
{
    const struct herd_settings *settings = attempt->connector->process->settings;
    const struct herd_backend_login *backend = &connect_backend(attempt)->login;
    bool is_owner = strcmp(snapshot_text(settings, backend->user), attempt->pool.user) == 0;
    const char *own = snapshot_text(settings, is_owner ? backend->password : 0);
    if (attempt->password_to_check != NULL)
        return backend->no_secrets ? "" : attempt->password_to_check;
    if (backend->no_secrets)
        return own;

    const struct herd_account *account = policy_account(settings, attempt->pool.user);
    const struct credentials *known = known_credentials(attempt);
    herd_text from_file = account != NULL ? account->server_password : 0;
    if (attempt->fetched_password != NULL || from_file != 0) {
        attempt->exchange.password_rotates = true;
        return attempt->fetched_password != NULL ? attempt->fetched_password
                                                 : snapshot_text(settings, from_file);
    }
    const struct herd_database *database = snapshot_database(settings, attempt->pool.database);
    if (database->server_password != 0 &&
        strcmp(snapshot_text(settings, database->server_user), attempt->pool.user) == 0)
        return snapshot_text(settings, database->server_password);
    if (known != NULL && known->password != NULL) {
        attempt->exchange.password_is_a_clients = true;
        return known->password;
    }
    const struct herd_realm *realm = policy_realm(settings, attempt->pool.database);
    if (own[0] == '\0' && strcmp(snapshot_text(settings, realm->owner), attempt->pool.user) == 0)
        own = snapshot_text(settings, realm->owner_password);
    return own[0] != '\0' || account == NULL ? own : snapshot_text(settings, account->password);
}

void credentials_choose(struct connect_attempt *attempt)
{
    struct credential_exchange *exchange = &attempt->exchange;
    const struct herd_realm *realm =
        policy_realm(attempt->connector->process->settings, attempt->pool.database);
    uint64_t trusted_id = realm->id & ~(uint64_t)HERD_REALM_UNTRUSTED;
    uint64_t id = connect_backend(attempt)->login.no_secrets ? trusted_id | HERD_REALM_UNTRUSTED : trusted_id;
    exchange->keys = keys_of(id, attempt->pool.user);
    exchange->password_is_a_clients = false;
    const char *password = find_password(attempt);
    secret_free(exchange->password);
    exchange->password = password[0] != '\0' ? secret_copy(bytes_of_text(password)) : NULL;
}

static void ask(struct connect_attempt *attempt, struct record record, uint64_t timeout_ns,
                void (*answered)(struct question *, const struct record *))
{
    connect_go_to(attempt, CONNECT_WAITING);
    attempt->question.answered = answered;
    question_ask(&attempt->connector->questions, &attempt->question, record, timeout_ns);
}

static void on_keys(struct question *question, const struct record *answer)
{
    struct connect_attempt *attempt = CONTAINER_OF(question, struct connect_attempt, question);
    struct credential_exchange *exchange = &attempt->exchange;
    bool takes_password = exchange->password == NULL || exchange->password_is_a_clients;
    if (answer != NULL) {
        struct herd_keys keys;
        record_read_body(answer, &keys, sizeof keys);
        keyring_add(&attempt->connector->keyring, &keys, takes_password ? answer->tail : (struct bytes){0});
        explicit_bzero(&keys, sizeof keys);
    }
    if (takes_password)
        credentials_choose(attempt);
    connect_go_to(attempt, CONNECT_AUTHENTICATING);
    attempt->resume(attempt);
}

/* Returns false if that has been tried, or must not be. */
static bool ask_for_keys(struct connect_attempt *attempt, uint64_t timeout_ns)
{
    struct credential_exchange *exchange = &attempt->exchange;
    if (exchange->asked_for_keys || attempt->password_to_check != NULL || !shares_keys(attempt))
        return false;
    exchange->asked_for_keys = true;
    ask(attempt, (struct record){.type = HERD_LOGIN_ASK_KEYS, .body = BODY_OF(exchange->keys)}, timeout_ns,
        on_keys);
    return true;
}

static void lack_credentials(struct connect_attempt *attempt, const char *method, const char *other_remedy)
{
    if (ask_for_keys(attempt, TIMEOUT_NS))
        return;
    if (connect_backend(attempt)->login.no_secrets)
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "it was added over the REST API, so it is given no stored password for user \"%s\"",
                     attempt->pool.user);
    else if (snapshot_database(attempt->connector->process->settings, attempt->pool.database)->server_user !=
             0)
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "it asks for %s, and the pooler has no password for server_user \"%s\"; set "
                     "server_password beside it",
                     method, attempt->pool.user);
    else
        connect_fail(attempt, CONNECT_REFUSED, "28000",
                     "it asks for %s, and the pooler has no password for user \"%s\"; give the user a "
                     "server_password_file, or %s",
                     method, attempt->pool.user, other_remedy);
}

/* What came from a client may have been replaced by a later client of another worker. */
static bool ask_for_newer(struct connect_attempt *attempt)
{
    const struct credentials *known = known_credentials(attempt);
    bool has_a_clients_hash = attempt->exchange.password == NULL && known != NULL && known->keys.has_md5;
    return (has_a_clients_hash || attempt->exchange.password_is_a_clients) &&
           ask_for_keys(attempt, RENEWAL_TIMEOUT_NS);
}

bool credentials_find_password(struct connect_attempt *attempt)
{
    if (attempt->exchange.password != NULL)
        return !ask_for_newer(attempt);
    lack_credentials(attempt, "a password in clear", "use auth.method = \"passthrough\"");
    return false;
}

static bool recall_md5(struct connect_attempt *attempt, uint8_t hash[HERD_MD5_DIGITS])
{
    if (attempt->exchange.password != NULL) {
        digest_md5(bytes_of_text(attempt->exchange.password), bytes_of_text(attempt->pool.user), hash);
        return true;
    }
    if (connect_backend(attempt)->login.no_secrets)
        return false;
    const struct herd_account *account =
        policy_account(attempt->connector->process->settings, attempt->pool.user);
    const struct credentials *known = known_credentials(attempt);
    if (account != NULL && account->secret.has_md5)
        memcpy(hash, account->secret.md5, HERD_MD5_DIGITS);
    else if (known != NULL && known->keys.has_md5)
        memcpy(hash, known->keys.md5, HERD_MD5_DIGITS);
    else
        return false;
    return true;
}

bool credentials_find_md5(struct connect_attempt *attempt, uint8_t hash[HERD_MD5_DIGITS])
{
    if (ask_for_newer(attempt))
        return false;
    if (recall_md5(attempt, hash))
        return true;
    lack_credentials(attempt, "md5", "let it log in to the pooler with the server's md5 secret");
    return false;
}

static void on_prepared(struct question *question, const struct record *answer)
{
    struct connect_attempt *attempt = CONTAINER_OF(question, struct connect_attempt, question);
    if (answer != NULL && answer->tail.size > 0)
        attempt->exchange.prepared = secret_copy(answer->tail);
    connect_go_to(attempt, CONNECT_AUTHENTICATING);
    attempt->resume(attempt);
}

/* SASLprep needs Unicode's tables, which the supervisor has. It leaves ASCII alone. */
static bool ask_for_preparation(struct connect_attempt *attempt)
{
    struct credential_exchange *exchange = &attempt->exchange;
    const char *letter = exchange->password;
    while (*letter != '\0' && (unsigned char)*letter < 0x80)
        letter++;
    if (*letter == '\0' || exchange->password_is_prepared)
        return false;
    exchange->password_is_prepared = true;
    struct herd_token ticket = {0};
    struct record record = {
        .type = HERD_LOGIN_ASK_PREPARED, .body = BODY_OF(ticket), .tail = bytes_of_text(exchange->password)};
    ask(attempt, record, TIMEOUT_NS, on_prepared);
    return true;
}

bool credentials_find_scram_keys(struct connect_attempt *attempt, const struct herd_salt *salt)
{
    struct credential_exchange *exchange = &attempt->exchange;
    const struct credentials *known = known_credentials(attempt);
    if (known != NULL && known->keys.has_scram && memcmp(&known->keys.salt, salt, sizeof *salt) == 0) {
        exchange->keys = known->keys;
        return true;
    }
    if (exchange->password == NULL) {
        lack_credentials(attempt, "SCRAM",
                         "let it log in to the pooler with the server's present SCRAM secret");
        return false;
    }
    if (ask_for_newer(attempt) || ask_for_keys(attempt, BRIEF_TIMEOUT_NS) || ask_for_preparation(attempt))
        return false;
    const char *password = exchange->prepared != NULL ? exchange->prepared : exchange->password;
    scram_derive_keys(bytes_of_text(password), salt, &exchange->keys);
    return true;
}

void credentials_confirmed(struct connect_attempt *attempt)
{
    if (shares_keys(attempt))
        keyring_share(&attempt->connector->keyring, &attempt->exchange.keys, (struct bytes){0});
}

static void ask_for_password(struct connect_attempt *attempt,
                             void (*answered)(struct question *, const struct record *))
{
    struct herd_password_question body = {.backend_id = attempt->pool.backend_id,
                                          .refused = attempt->has_been_refused};
    memcpy(body.user, attempt->pool.user, sizeof body.user);
    attempt->has_fetched = true;
    ask(attempt, (struct record){.type = HERD_LOGIN_ASK_PASSWORD, .body = BODY_OF(body)}, TIMEOUT_NS,
        answered);
}

static void on_password(struct question *question, const struct record *answer)
{
    struct connect_attempt *attempt = CONTAINER_OF(question, struct connect_attempt, question);
    if (answer != NULL && answer->tail.size > 0) {
        attempt->fetched_password = secret_copy(answer->tail);
        credentials_choose(attempt);
    }
    connect_go_to(attempt, CONNECT_AUTHENTICATING);
    attempt->resume(attempt);
}

bool credentials_are_due(const struct connect_attempt *attempt)
{
    return attempt->connector->process->settings->login.asks_for_passwords && !attempt->has_fetched &&
           !attempt->exchange.password_rotates && attempt->password_to_check == NULL;
}

void credentials_fetch(struct connect_attempt *attempt)
{
    ask_for_password(attempt, on_password);
}

static bool was_tried(const struct connect_attempt *attempt, struct bytes password)
{
    return attempt->exchange.password != NULL &&
           bytes_equal(password, bytes_of_text(attempt->exchange.password));
}

static void on_new_password(struct question *question, const struct record *answer)
{
    struct connect_attempt *attempt = CONTAINER_OF(question, struct connect_attempt, question);
    connect_go_to(attempt, CONNECT_OVER);
    if (answer != NULL && answer->tail.size > 0 && !was_tried(attempt, answer->tail)) {
        secret_free(attempt->fetched_password);
        attempt->fetched_password = secret_copy(answer->tail);
        connect_go_to(attempt, CONNECT_NOT_BEGUN);
    }
    attempt->resume(attempt);
}

void credentials_refused(struct connect_attempt *attempt)
{
    struct credential_exchange *exchange = &attempt->exchange;
    bool may_retry = !attempt->has_been_refused;
    attempt->has_been_refused = true;
    if (exchange->password_is_a_clients) {
        keyring_drop_password(&attempt->connector->keyring, &exchange->keys,
                              bytes_of_text(exchange->password));
        const char *other = find_password(attempt);
        if (may_retry && other[0] != '\0' && !was_tried(attempt, bytes_of_text(other)))
            connect_go_to(attempt, CONNECT_NOT_BEGUN);
    } else if (exchange->password_rotates && may_retry) {
        ask_for_password(attempt, on_new_password);
    }
}
