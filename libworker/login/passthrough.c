/* Checking a client's password by logging in to the server with it. */
#include <stdlib.h>

#include "base/clock.h"
#include "login/dialer.h"
#include "login/digest.h"
#include "login/policy.h"
#include "login/roles.h"
#include "wire/reader.h"
#include "wire/report.h"
#include "wire/writer.h"

enum {
    MAX_RUNNING_TRIALS = 4 /* in one worker; each is a server connection outside any pool */
};

static const uint64_t RECALL_PATIENCE_NS = 200 * MILLISECOND;

/* A running trial outlives a client that leaves, or strangers could start any number. */
struct trial {
    struct link link; /* in the gate's queue, until it runs */
    struct gate *gate;
    struct arrival *arrival; /* or NULL */
};

static void run_queued_trials(struct gate *gate);

static void digest_password(const struct arrival *arrival, uint8_t digest[HERD_DIGEST_SIZE])
{
    /* Keyed through a hash, since digests under the key itself are shown to strangers as salts. */
    uint8_t key[HERD_DIGEST_SIZE];
    digest_sha256(DIGEST_BYTES(settings_of(arrival)->login.mock_key), key);
    digest_hmac(DIGEST_BYTES(key), bytes_of_text(arrival->password), digest);
}

/* Without the server: it must wait for its turn, or its password has been accepted lately. */
static bool is_dealt_with_unasked(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    if (delay_if_guessing(arrival))
        return true;
    const struct herd_role *role = roles_recall(&gate->roles, arrival->role_key, gate->process->loop.now_ns);
    if (role == NULL || arrival->needs_trial)
        return false;
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_password(arrival, digest);
    if (!secrets_equal(role->password_digest, digest, sizeof digest)) {
        delay_count_failure(arrival); /* the wait for a trial tells it as much */
        return false;
    }
    keyring_offer_password(&gate->keyring, &arrival->proved, bytes_of_text(arrival->password));
    admit(arrival);
    return true;
}

static void remember_acceptance(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    uint64_t expires_ns = gate->process->loop.now_ns + settings_of(arrival)->login.remember_ns;
    struct herd_role role = {.status = HERD_ROLE_FOUND, .expires_ns = expires_ns};
    struct herd_accepted_password accepted = {.names = arrival->names, .expires_ns = expires_ns};
    digest_password(arrival, role.password_digest);
    memcpy(accepted.password_digest, role.password_digest, sizeof role.password_digest);
    roles_remember(&gate->roles, arrival->role_key, &role);
    questions_tell(&gate->questions,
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

static void take_acceptance(struct arrival *arrival, const struct dial_result *result)
{
    /* This much is known even where the catalog cannot be read. */
    if (is_superuser(result->parameters) && !arrival->may_be_privileged) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "28000"},
                       "role \"%s\" may not log in: " PRIVILEGE_RULE, arrival->names.user);
        return;
    }
    arrival->was_tried = true;
    keyring_renew_password(&arrival->gate->keyring, &arrival->proved, bytes_of_text(arrival->password));
    /* Such a client is tried on another database than it names, and so shows no right to that. */
    if (arrival->replication != REPLICATION_PHYSICAL)
        remember_acceptance(arrival);
    admit(arrival);
}

static void on_trial_finished(void *context, struct dial_result *result)
{
    struct trial *trial = context;
    struct gate *gate = trial->gate;
    struct arrival *arrival = trial->arrival;
    free(trial);
    gate->running_trials--;
    if (result->outcome == DIAL_OPENED) {
        write_header(&result->stream->out, 'X', 0);
        stream_flush(result->stream);
    }
    if (arrival != NULL) {
        arrival->trial = NULL;
        if (result->outcome == DIAL_OPENED) {
            take_acceptance(arrival, result);
        } else {
            if (strncmp(report_field(result->error, 'C'), "28", 2) == 0)
                delay_count_failure(arrival);
            report_rewrite(&arrival->stream.out, result->error, (struct report_changes){0});
            arrival_drop(arrival, "its password was tried on the server", report_field(result->error, 'M'));
        }
        arrival_run(arrival);
    }
    run_queued_trials(gate);
}

static bool choose_pool(const struct arrival *arrival, struct herd_pool_key *pool)
{
    const struct herd_settings *settings = settings_of(arrival);
    const char *name = arrival->names.database;
    const struct herd_database *database = snapshot_database(settings, name);
    if (database->backends.count == 0)
        return false;
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    const uint32_t *indexes = snapshot_items(settings, database->backends);
    bool has_no_database = database_is_reserved(name) || arrival->replication == REPLICATION_PHYSICAL;
    pool->backend_id = backends[indexes[0]].id;
    name_copy(pool->database, HERD_NAME_SIZE, name);
    name_copy(pool->user, HERD_NAME_SIZE, arrival->names.user);
    name_copy(pool->dbname, HERD_NAME_SIZE,
              has_no_database ? snapshot_text(settings, policy_realm(settings, name)->home_dbname)
                              : snapshot_dbname(settings, name));
    return true;
}

/* Returns false if there was no need or no way, and the arrival has been dealt with. */
static bool start_trial(struct trial *trial)
{
    static const struct dial_handlers HANDLERS = {.finished = on_trial_finished};
    struct arrival *arrival = trial->arrival;
    struct herd_pool_key pool;
    if (is_dealt_with_unasked(arrival))
        return false;
    if (!choose_pool(arrival, &pool)) {
        arrival_refuse(arrival, (struct refusal){.sqlstate = "57P03"},
                       "no server of database \"%s\" is up to check the password", arrival->names.database);
        return false;
    }
    struct dial *dial = dial_start(trial->gate, &pool, (struct bytes){0}, &HANDLERS, trial);
    dial->trial_password = secret_copy(bytes_of_text(arrival->password));
    return true;
}

static void run_queued_trials(struct gate *gate)
{
    while (gate->running_trials < MAX_RUNNING_TRIALS && !list_is_empty(&gate->trial_queue)) {
        struct trial *trial = CONTAINER_OF(list_take_first(&gate->trial_queue), struct trial, link);
        if (start_trial(trial)) {
            gate->running_trials++;
            continue;
        }
        struct arrival *arrival = trial->arrival;
        arrival->trial = NULL;
        free(trial);
        arrival_run(arrival);
    }
}

static void on_recalled(struct question *question, const struct record *answer)
{
    struct arrival *arrival = CONTAINER_OF(question, struct arrival, question);
    struct gate *gate = arrival->gate;
    struct herd_role role = {0};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.status == HERD_ROLE_FOUND)
        roles_remember(&gate->roles, arrival->role_key, &role);
    if (is_dealt_with_unasked(arrival)) {
        arrival_run(arrival);
        return;
    }
    arrival->trial = memory_zeroed(sizeof *arrival->trial);
    arrival->trial->gate = gate;
    arrival->trial->arrival = arrival;
    list_append(&gate->trial_queue, &arrival->trial->link);
    run_queued_trials(gate);
}

void passthrough_check(struct arrival *arrival)
{
    if (is_dealt_with_unasked(arrival))
        return;
    struct herd_role_question body = {.names = arrival->names, .passthrough = true};
    arrival_go_to(arrival, STEP_WAITING);
    arrival->question.answered = on_recalled;
    question_ask(&arrival->gate->questions, &arrival->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)}, RECALL_PATIENCE_NS);
}

void passthrough_try_again(struct arrival *arrival)
{
    arrival->needs_trial = true;
    passthrough_check(arrival);
}

void passthrough_leave(struct arrival *arrival)
{
    struct trial *trial = arrival->trial;
    if (trial == NULL)
        return;
    arrival->trial = NULL;
    trial->arrival = NULL;
    if (link_is_listed(&trial->link)) {
        list_remove(&trial->link);
        free(trial);
    }
}
