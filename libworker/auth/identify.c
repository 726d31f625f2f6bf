/* Beginning the method of a client's rule, and finding the secret to check it against. */
#include "auth/pending_login.h"
#include "base/clock.h"
#include "credentials/policy.h"
#include "credentials/roles.h"

static const uint64_t LOOKUP_TIMEOUT_NS = 10 * SECOND;
static const uint64_t STALE_TIMEOUT_NS = 1 * SECOND;

static const char *failure_cause_of(const struct pending_login *login, const struct herd_role *role)
{
    if (role->status == HERD_ROLE_UNKNOWN)
        return "there is no such role";
    if (role->privileged && !login->may_be_privileged)
        return PRIVILEGE_RULE;
    if (role->status == HERD_ROLE_HIDDEN)
        return "it is not listed, and its secret cannot be read; try auth.method = \"passthrough\"";
    return NULL;
}

static void use_role(struct pending_login *login, const struct herd_role *role)
{
    if (role->status == HERD_ROLE_UNAVAILABLE) {
        login_refuse_unanswered(login);
        return;
    }
    login->role = *role;
    login->failure_cause = failure_cause_of(login, role);
    if (login->failure_cause == NULL && role->secret.salt.size <= HERD_SALT_MAX)
        login->secret = role->secret;
    challenge_with_secret(login);
}

static const struct herd_role *recall_role(struct pending_login *login, uint64_t grace_ns)
{
    uint64_t now_ns = login->authenticator->process->loop.now_ns;
    return roles_recall(&login->authenticator->roles, login->role_key,
                        now_ns > grace_ns ? now_ns - grace_ns : 0);
}

static void on_role(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct herd_role role = {.status = HERD_ROLE_UNAVAILABLE};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.status != HERD_ROLE_UNAVAILABLE)
        roles_remember(&login->authenticator->roles, login->role_key, &role);
    const struct herd_role *stale = recall_role(login, ROLE_GRACE_NS);
    if (answer == NULL)
        login->got_no_answer = true;
    use_role(login, role.status == HERD_ROLE_UNAVAILABLE && stale != NULL ? stale : &role);
    explicit_bzero(&role, sizeof role);
    login->resume(login);
}

static void look_up(struct pending_login *login)
{
    const struct herd_role *fresh = recall_role(login, 0);
    if (fresh != NULL) {
        use_role(login, fresh);
        return;
    }
    struct herd_role_question body = {.names = login->names};
    login_go_to(login, STEP_WAITING);
    login->question.answered = on_role;
    question_ask(&login->authenticator->connector->questions, &login->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)},
                 recall_role(login, ROLE_GRACE_NS) != NULL ? STALE_TIMEOUT_NS : LOOKUP_TIMEOUT_NS);
}

static bool is_set(const struct herd_secret *secret)
{
    return secret->has_scram || secret->has_md5;
}

static bool is_owner(const struct pending_login *login, const struct herd_realm *realm)
{
    return strcmp(snapshot_text(settings_of(login), realm->owner), login->names.user) == 0;
}

static void find_secret(struct pending_login *login, const struct herd_realm *realm)
{
    const struct herd_settings *settings = settings_of(login);
    const struct herd_account *account = policy_account(settings, login->names.user);
    if (account != NULL && is_set(&account->secret))
        login->secret = account->secret;
    else if (is_owner(login, realm))
        login->secret = realm->owner_secret;
    login->withholds_keys = realm->is_foreign && is_set(&login->secret);

    if (!is_set(&login->secret) && settings->login.looks_up) {
        look_up(login);
    } else {
        login->failure_cause =
            is_set(&login->secret) ? NULL : "it has no listed secret, and auth.lookup is off";
        challenge_with_secret(login);
    }
}

void identify_begin(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    if (login->role_key.lookup_terms != settings->login.lookup_terms) {
        login_go_to(login, STEP_RULE); /* other servers may have said which roles it belongs to */
        return;
    }
    const struct herd_realm *realm = policy_realm(settings, login->names.database);
    login->role_key = (struct role_key){realm->id, settings->login.lookup_terms, login->names,
                                        login->rule.method == HERD_AUTH_PASSTHROUGH ? TOPIC_ACCEPTED_PASSWORD
                                                                                    : TOPIC_SECRET};
    login->may_be_privileged = login->rule.names_user ||
                               policy_account(settings, login->names.user) != NULL || is_owner(login, realm);
    login->proved = keys_of(realm->id, login->names.user);

    switch ((enum herd_auth_method)login->rule.method) {
    case HERD_AUTH_TRUST:
    case HERD_AUTH_CERT:
    case HERD_AUTH_PEER:
        login_go_to(login, STEP_ADMISSION);
        return;
    case HERD_AUTH_PASSTHROUGH:
    case HERD_AUTH_LDAP:
    case HERD_AUTH_PAM:
        challenge_for_password(login);
        return;
    case HERD_AUTH_GSS:
        challenge_for_ticket(login);
        return;
    case HERD_AUTH_OAUTH:
        challenge_for_bearer_token(login);
        return;
    case HERD_AUTH_SCRAM:
    case HERD_AUTH_MD5:
        find_secret(login, realm);
        return;
    case HERD_AUTH_REJECT:
        break;
    }
    login_refuse(login, (struct refusal){.sqlstate = "28000"}, "unknown authentication method");
}
