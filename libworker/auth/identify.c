/* Choosing how a client must show who it is, and finding what to check it against. */
#include <pwd.h>
#include <sys/socket.h>

#include "auth/pending_login.h"
#include "base/clock.h"
#include "credentials/policy.h"
#include "credentials/roles.h"
#include "tls/transport.h"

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

static bool runs_as_user(const struct pending_login *login)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    struct passwd entry;
    struct passwd *found = NULL;
    char space[4096];
    return login->peer.family == AF_UNIX &&
           getsockopt(login->stream.watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0 &&
           getpwuid_r(credentials.uid, &entry, space, sizeof space, &found) == 0 && found != NULL &&
           strcmp(found->pw_name, login->names.user) == 0;
}

static bool meets_identity(struct pending_login *login, const struct herd_rule *rule)
{
    const char *user = login->names.user;
    bool needs_name = rule->method == HERD_AUTH_CERT || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE_NAME);
    bool needs_certificate = needs_name || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE);
    struct refusal refusal = {.sqlstate = "28000"};
    if (needs_certificate && !tls_peer_is_verified(&login->stream))
        login_refuse(login, refusal, "connection requires a valid client certificate");
    else if (needs_name && !tls_peer_is_user(&login->stream, user))
        login_refuse(login, refusal, "certificate authentication failed for user \"%s\"", user);
    else if (rule->method == HERD_AUTH_PEER && !runs_as_user(login))
        login_refuse(login, refusal, "Peer authentication failed for user \"%s\"", user);
    return login->step != STEP_OVER;
}

/* NULL if the client has been refused. */
static const struct herd_rule *find_rule(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    const struct herd_login_names *names = &login->names;
    struct login_request request = {&login->peer, names, !stream_is_plain(&login->stream),
                                    login->replication == REPLICATION_PHYSICAL};
    if (settings->login.tls_mode == HERD_TLS_REQUIRE && !request.uses_tls && login->peer.family != AF_UNIX) {
        login_refuse(login, (struct refusal){"28000", .hint = "Connect with sslmode=require."},
                     "the pooler requires SSL");
        return NULL;
    }
    const struct herd_rule *rule = policy_rule(settings, &request);
    if (rule != NULL && rule->method != HERD_AUTH_REJECT)
        return rule;
    const char *hint = snapshot_text(settings, rule == NULL ? settings->login.no_rule_hint : 0);
    login_refuse(login, (struct refusal){"28000", .hint = hint[0] != '\0' ? hint : NULL},
                 "%s for host \"%s\", user \"%s\", database \"%s\", %s",
                 rule == NULL ? "no pg_hba.conf entry" : "pg_hba.conf rejects connection",
                 peer_text(&login->peer).text, names->user,
                 request.physical_replication ? "replication" : names->database,
                 request.uses_tls ? "SSL encryption" : "no encryption");
    return NULL;
}

void identify_begin(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    const struct herd_rule *rule = find_rule(login);
    if (rule == NULL || !meets_identity(login, rule))
        return;
    const struct herd_realm *realm = policy_realm(settings, login->names.database);
    login->method = (enum herd_auth_method)rule->method;
    login->role_key =
        (struct role_key){realm->id, settings->login.lookup_terms, login->names,
                          rule->method == HERD_AUTH_PASSTHROUGH ? TOPIC_ACCEPTED_PASSWORD : TOPIC_SECRET};
    login->may_be_privileged = policy_lists(settings, rule->users, login->names.user) ||
                               policy_account(settings, login->names.user) != NULL || is_owner(login, realm);
    login->proved = keys_of(realm->id, login->names.user);

    switch (login->method) {
    case HERD_AUTH_TRUST:
    case HERD_AUTH_CERT:
    case HERD_AUTH_PEER:
        login_go_to(login, STEP_ADMISSION);
        return;
    case HERD_AUTH_PASSTHROUGH:
        challenge_for_password(login);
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
