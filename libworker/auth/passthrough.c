/* Checking a client's password by logging in to the server with it. */
#include "auth/pending_login.h"
#include <stdlib.h>

#include "base/clock.h"
#include "connect/attempt.h"
#include "credentials/digest.h"
#include "credentials/policy.h"
#include "credentials/roles.h"
#include "protocol/reader.h"
#include "protocol/report.h"
#include "protocol/writer.h"

enum {
    MAX_RUNNING_CHECKS = 4 /* in one worker; each is a server connection outside any pool */
};

static const uint64_t RECALL_TIMEOUT_NS = 200 * MILLISECOND;

/* A running check outlives a client that leaves, or clients with no password could start any number. */
struct password_check {
    struct link link; /* in the authenticator's queue, until it runs */
    struct authenticator *authenticator;
    struct pending_login *login; /* or NULL */
};

static void run_queued_checks(struct authenticator *authenticator);

static void digest_password(const struct pending_login *login, uint8_t digest[HERD_DIGEST_SIZE])
{
    /* Keyed through a hash, since digests under the key itself are shown to anyone as salts. */
    uint8_t key[HERD_DIGEST_SIZE];
    digest_sha256(DIGEST_BYTES(settings_of(login)->login.mock_key), key);
    digest_hmac(DIGEST_BYTES(key), bytes_of_text(login->password), digest);
}

/* Without the server: it must wait for its turn, or its password has been accepted lately. */
static bool is_settled_without_server(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    if (delay_if_guessing(login, STEP_CHECK_PASSWORD))
        return true;
    const struct herd_role *role =
        roles_recall(&authenticator->roles, login->role_key, authenticator->process->loop.now_ns);
    if (role == NULL || login->needs_server_check)
        return false;
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_password(login, digest);
    if (!secrets_equal(role->password_digest, digest, sizeof digest)) {
        delay_count_failure(login); /* the wait for a check tells it as much */
        return false;
    }
    keyring_offer_password(&authenticator->connector->keyring, &login->proved,
                           bytes_of_text(login->password));
    login_go_to(login, STEP_ADMISSION);
    return true;
}

static void remember_acceptance(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    uint64_t expires_ns = authenticator->process->loop.now_ns + settings_of(login)->login.remember_ns;
    struct herd_role role = {.status = HERD_ROLE_FOUND, .expires_ns = expires_ns};
    struct herd_accepted_password accepted = {.names = login->names, .expires_ns = expires_ns};
    digest_password(login, role.password_digest);
    memcpy(accepted.password_digest, role.password_digest, sizeof role.password_digest);
    roles_remember(&authenticator->roles, login->role_key, &role);
    questions_tell(&authenticator->connector->questions,
                   (struct record){.type = HERD_LOGIN_PASSWORD_ACCEPTED, .body = BODY_OF(accepted)});
}

static bool is_superuser(struct bytes parameters)
{
    struct reader reader = reader_of(parameters);
    while (reader.left > 0) {
        const char *name = read_text(&reader);
        if (strcmp(read_text(&reader), "on") == 0 && strcmp(name, "is_superuser") == 0)
            return true;
    }
    return false;
}

static void take_acceptance(struct pending_login *login, const struct connect_result *result)
{
    /* This much is known even where the catalog cannot be read. */
    if (is_superuser(result->parameters) && !login->may_be_privileged) {
        login_refuse(login, (struct refusal){.sqlstate = "28000"},
                     "role \"%s\" may not log in: " PRIVILEGE_RULE, login->names.user);
        return;
    }
    login->server_has_checked = true;
    keyring_renew_password(&login->authenticator->connector->keyring, &login->proved,
                           bytes_of_text(login->password));
    /* Such a client is tried on another database than it names, and so shows no right to that. */
    if (login->replication != REPLICATION_PHYSICAL)
        remember_acceptance(login);
    login_go_to(login, STEP_ADMISSION);
}

static void on_check_finished(void *context, struct connect_result *result)
{
    struct password_check *check = context;
    struct authenticator *authenticator = check->authenticator;
    struct pending_login *login = check->login;
    free(check);
    authenticator->running_checks--;
    if (result->outcome == CONNECT_OPENED) {
        write_header(&result->stream->out, 'X', 0);
        stream_flush(result->stream);
    }
    if (login != NULL) {
        login->check = NULL;
        if (result->outcome == CONNECT_OPENED) {
            take_acceptance(login, result);
        } else {
            if (strncmp(report_field(result->error, 'C'), "28", 2) == 0)
                delay_count_failure(login);
            report_rewrite(&login->stream.out, result->error, (struct report_changes){0});
            login_drop(login, "its password was tried on the server", report_field(result->error, 'M'));
        }
        login->resume(login);
    }
    run_queued_checks(authenticator);
}

static bool choose_pool(const struct pending_login *login, struct herd_pool_key *pool)
{
    const struct herd_settings *settings = settings_of(login);
    const char *name = login->names.database;
    const struct herd_database *database = snapshot_database(settings, name);
    if (database->backends.count == 0)
        return false;
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    const uint32_t *indexes = snapshot_items(settings, database->backends);
    bool has_no_database = database_is_reserved(name) || login->replication == REPLICATION_PHYSICAL;
    pool->backend_id = backends[indexes[0]].id;
    name_copy(pool->database, HERD_NAME_SIZE, name);
    name_copy(pool->user, HERD_NAME_SIZE, login->names.user);
    name_copy(pool->dbname, HERD_NAME_SIZE,
              has_no_database ? snapshot_text(settings, policy_realm(settings, name)->home_dbname)
                              : snapshot_dbname(settings, name));
    return true;
}

/* Returns false if there was no need or no way, and the login has been dealt with. */
static bool start_check(struct password_check *check)
{
    static const struct connect_handlers HANDLERS = {.finished = on_check_finished};
    struct pending_login *login = check->login;
    struct herd_pool_key pool;
    if (is_settled_without_server(login))
        return false;
    if (!choose_pool(login, &pool)) {
        login_refuse(login, (struct refusal){.sqlstate = "57P03"},
                     "no server of database \"%s\" is up to check the password", login->names.database);
        return false;
    }
    struct connect_attempt *attempt =
        connect_start(check->authenticator->connector, &pool, (struct bytes){0}, &HANDLERS, check);
    attempt->password_to_check = secret_copy(bytes_of_text(login->password));
    return true;
}

static void run_queued_checks(struct authenticator *authenticator)
{
    while (authenticator->running_checks < MAX_RUNNING_CHECKS &&
           !list_is_empty(&authenticator->check_queue)) {
        struct password_check *check =
            CONTAINER_OF(list_take_first(&authenticator->check_queue), struct password_check, link);
        if (start_check(check)) {
            authenticator->running_checks++;
            continue;
        }
        struct pending_login *login = check->login;
        login->check = NULL;
        free(check);
        login->resume(login);
    }
}

static void on_recalled(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct authenticator *authenticator = login->authenticator;
    struct herd_role role = {0};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.status == HERD_ROLE_FOUND)
        roles_remember(&authenticator->roles, login->role_key, &role);
    if (is_settled_without_server(login)) {
        login->resume(login);
        return;
    }
    login->check = memory_zeroed(sizeof *login->check);
    login->check->authenticator = authenticator;
    login->check->login = login;
    list_append(&authenticator->check_queue, &login->check->link);
    run_queued_checks(authenticator);
}

void passthrough_check(struct pending_login *login)
{
    if (is_settled_without_server(login))
        return;
    struct herd_role_question body = {.names = login->names, .passthrough = true};
    login_go_to(login, STEP_WAITING);
    login->question.answered = on_recalled;
    question_ask(&login->authenticator->connector->questions, &login->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)}, RECALL_TIMEOUT_NS);
}

void passthrough_leave(struct pending_login *login)
{
    struct password_check *check = login->check;
    if (check == NULL)
        return;
    login->check = NULL;
    check->login = NULL;
    if (link_is_listed(&check->link)) {
        list_remove(&check->link);
        free(check);
    }
}
