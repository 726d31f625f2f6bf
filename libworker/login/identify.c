/* Choosing how a client must show who it is, and finding what to check it against. */
#include <pwd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "login/arrival.h"
#include "login/policy.h"
#include "login/roles.h"
#include "login/tls.h"

static const uint64_t LOOKUP_PATIENCE_NS = 10 * SECOND;
static const uint64_t STALE_PATIENCE_NS = 1 * SECOND;

static const char *doom_of(const struct arrival *arrival, const struct herd_role *role)
{
    if (role->status == HERD_ROLE_UNKNOWN)
        return "there is no such role";
    if (role->privileged && !arrival->may_be_privileged)
        return PRIVILEGE_RULE;
    if (role->status == HERD_ROLE_HIDDEN)
        return "it is not listed, and its secret cannot be read; try auth.method = \"passthrough\"";
    return NULL;
}

void identify_refuse_unanswered(struct arrival *arrival)
{
    arrival_refuse(arrival, (struct refusal){"57P03", .hint = "Users in [users] need no look-up."},
                   "could not look up user \"%s\": the server cannot be asked now", arrival->names.user);
}

static void use_role(struct arrival *arrival, const struct herd_role *role)
{
    if (role->status == HERD_ROLE_UNAVAILABLE) {
        identify_refuse_unanswered(arrival);
        return;
    }
    arrival->role = *role;
    arrival->doom = doom_of(arrival, role);
    if (arrival->doom == NULL && role->secret.salt.size <= HERD_SALT_MAX)
        arrival->secret = role->secret;
    challenge_with_secret(arrival);
}

static const struct herd_role *recall_role(struct arrival *arrival, uint64_t grace_ns)
{
    uint64_t now_ns = arrival->gate->process->loop.now_ns;
    return roles_recall(&arrival->gate->roles, arrival->role_key, now_ns > grace_ns ? now_ns - grace_ns : 0);
}

static void on_role(struct question *question, const struct record *answer)
{
    struct arrival *arrival = CONTAINER_OF(question, struct arrival, question);
    struct herd_role role = {.status = HERD_ROLE_UNAVAILABLE};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.status != HERD_ROLE_UNAVAILABLE)
        roles_remember(&arrival->gate->roles, arrival->role_key, &role);
    const struct herd_role *stale = recall_role(arrival, ROLE_GRACE_NS);
    if (answer == NULL)
        arrival->has_asked_in_vain = true;
    use_role(arrival, role.status == HERD_ROLE_UNAVAILABLE && stale != NULL ? stale : &role);
    explicit_bzero(&role, sizeof role);
    arrival_run(arrival);
}

static void look_up(struct arrival *arrival)
{
    const struct herd_role *fresh = recall_role(arrival, 0);
    if (fresh != NULL) {
        use_role(arrival, fresh);
        return;
    }
    struct herd_role_question body = {.names = arrival->names};
    arrival_go_to(arrival, STEP_WAITING);
    arrival->question.answered = on_role;
    question_ask(&arrival->gate->questions, &arrival->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)},
                 recall_role(arrival, ROLE_GRACE_NS) != NULL ? STALE_PATIENCE_NS : LOOKUP_PATIENCE_NS);
}

static bool is_set(const struct herd_secret *secret)
{
    return secret->has_scram || secret->has_md5;
}

static bool is_owner(const struct arrival *arrival, const struct herd_realm *realm)
{
    return strcmp(snapshot_text(settings_of(arrival), realm->owner), arrival->names.user) == 0;
}

static void find_secret(struct arrival *arrival, const struct herd_realm *realm)
{
    const struct herd_settings *settings = settings_of(arrival);
    const struct herd_account *account = policy_account(settings, arrival->names.user);
    if (account != NULL && is_set(&account->secret))
        arrival->secret = account->secret;
    else if (is_owner(arrival, realm))
        arrival->secret = realm->owner_secret;
    arrival->withholds_keys = realm->is_foreign && is_set(&arrival->secret);

    if (!is_set(&arrival->secret) && settings->login.looks_up) {
        look_up(arrival);
    } else {
        arrival->doom = is_set(&arrival->secret) ? NULL : "it has no listed secret, and auth.lookup is off";
        challenge_with_secret(arrival);
    }
}

static bool runs_as_user(const struct arrival *arrival)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    struct passwd entry;
    struct passwd *found = NULL;
    char space[4096];
    return arrival->peer.family == AF_UNIX &&
           getsockopt(arrival->stream.watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0 &&
           getpwuid_r(credentials.uid, &entry, space, sizeof space, &found) == 0 && found != NULL &&
           strcmp(found->pw_name, arrival->names.user) == 0;
}

static bool meets_identity(struct arrival *arrival, const struct herd_rule *rule)
{
    const char *user = arrival->names.user;
    bool needs_name = rule->method == HERD_AUTH_CERT || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE_NAME);
    bool needs_certificate = needs_name || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE);
    struct refusal refusal = {.sqlstate = "28000"};
    if (needs_certificate && !tls_peer_is_verified(&arrival->stream))
        arrival_refuse(arrival, refusal, "connection requires a valid client certificate");
    else if (needs_name && !tls_peer_is_user(&arrival->stream, user))
        arrival_refuse(arrival, refusal, "certificate authentication failed for user \"%s\"", user);
    else if (rule->method == HERD_AUTH_PEER && !runs_as_user(arrival))
        arrival_refuse(arrival, refusal, "Peer authentication failed for user \"%s\"", user);
    return arrival->step != STEP_OVER;
}

/* NULL if the client has been refused. */
static const struct herd_rule *find_rule(struct arrival *arrival)
{
    const struct herd_settings *settings = settings_of(arrival);
    const struct herd_login_names *names = &arrival->names;
    struct visitor visitor = {&arrival->peer, names, !stream_is_plain(&arrival->stream),
                              arrival->replication == REPLICATION_PHYSICAL};
    if (settings->login.tls_mode == HERD_TLS_REQUIRE && !visitor.uses_tls &&
        arrival->peer.family != AF_UNIX) {
        arrival_refuse(arrival, (struct refusal){"28000", .hint = "Connect with sslmode=require."},
                       "the pooler requires SSL");
        return NULL;
    }
    const struct herd_rule *rule = policy_rule(settings, &visitor);
    if (rule != NULL && rule->method != HERD_AUTH_REJECT)
        return rule;
    const char *hint = snapshot_text(settings, rule == NULL ? settings->login.no_rule_hint : 0);
    arrival_refuse(arrival, (struct refusal){"28000", .hint = hint[0] != '\0' ? hint : NULL},
                   "%s for host \"%s\", user \"%s\", database \"%s\", %s",
                   rule == NULL ? "no pg_hba.conf entry" : "pg_hba.conf rejects connection",
                   peer_text(&arrival->peer).text, names->user,
                   visitor.physical_replication ? "replication" : names->database,
                   visitor.uses_tls ? "SSL encryption" : "no encryption");
    return NULL;
}

void identify_begin(struct arrival *arrival)
{
    const struct herd_settings *settings = settings_of(arrival);
    const struct herd_rule *rule = find_rule(arrival);
    if (rule == NULL || !meets_identity(arrival, rule))
        return;
    const struct herd_realm *realm = policy_realm(settings, arrival->names.database);
    arrival->method = (enum herd_auth_method)rule->method;
    arrival->role_key =
        (struct role_key){realm->id, settings->login.lookup_terms, arrival->names,
                          rule->method == HERD_AUTH_PASSTHROUGH ? TOPIC_ACCEPTED_PASSWORD : TOPIC_SECRET};
    arrival->may_be_privileged = policy_lists(settings, rule->users, arrival->names.user) ||
                                 policy_account(settings, arrival->names.user) != NULL ||
                                 is_owner(arrival, realm);
    arrival->proved = keys_of(realm->id, arrival->names.user);

    switch (arrival->method) {
    case HERD_AUTH_TRUST:
    case HERD_AUTH_CERT:
    case HERD_AUTH_PEER:
        admit(arrival);
        return;
    case HERD_AUTH_PASSTHROUGH:
        challenge_for_password(arrival);
        return;
    case HERD_AUTH_SCRAM:
    case HERD_AUTH_MD5:
        find_secret(arrival, realm);
        return;
    case HERD_AUTH_REJECT:
        break;
    }
    arrival_refuse(arrival, (struct refusal){.sqlstate = "28000"}, "unknown authentication method");
}
