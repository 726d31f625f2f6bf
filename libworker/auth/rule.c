/* Finding a client's rule, and checking the certificate or system user that it asks for. */
#include <pwd.h>
#include <sys/socket.h>

#include "auth/pending_login.h"
#include "credentials/policy.h"
#include "tls/transport.h"

static bool append_system_user(const struct pending_login *login, struct buffer *name)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    struct passwd entry;
    struct passwd *found = NULL;
    char space[4096];
    if (login->peer.family != AF_UNIX ||
        getsockopt(login->stream.watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0 ||
        getpwuid_r(credentials.uid, &entry, space, sizeof space, &found) != 0 || found == NULL)
        return false;
    buffer_append(name, found->pw_name, strlen(found->pw_name));
    return true;
}

static void refuse_identity(struct pending_login *login, const char *cause)
{
    login_refuse(login, (struct refusal){"28000", .cause = cause}, "%s authentication failed for user \"%s\"",
                 login->rule.method == HERD_AUTH_PEER ? "Peer" : "certificate", login->names.user);
}

static void on_mapping(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct herd_decision decision = decision_of(answer);
    if (decision.kind == HERD_DECISION_ACCEPTED)
        login_go_to(login, STEP_METHOD);
    else if (decision.kind == HERD_DECISION_REFUSED)
        refuse_identity(login, decision.cause);
    else
        decision_refuse_unavailable(login, &decision);
    login->resume(login);
}

static void check_identity(struct pending_login *login)
{
    uint32_t flags = login->rule.flags;
    struct buffer name = {0};
    bool has_name =
        login->rule.method == HERD_AUTH_PEER
            ? append_system_user(login, &name)
            : tls_peer_name(&login->stream, flags & HERD_RULE_WHOLE_SUBJECT ? TLS_SUBJECT : TLS_COMMON_NAME,
                            &name);
    if (has_name && (flags & HERD_RULE_HAS_MAP))
        decision_ask(login, HERD_LOGIN_ASK_MAPPING, buffer_bytes(&name), on_mapping);
    else if (has_name && bytes_equal(buffer_bytes(&name), bytes_of_text(login->names.user)))
        login_go_to(login, STEP_METHOD);
    else
        refuse_identity(login, NULL);
    buffer_release(&name);
}

static void refuse_by_rules(struct pending_login *login, const char *problem, const char *hint)
{
    login_refuse(login, (struct refusal){"28000", .hint = hint[0] != '\0' ? hint : NULL},
                 "%s for host \"%s\", user \"%s\", database \"%s\", %s", problem,
                 peer_text(&login->peer).text, login->names.user,
                 login->replication == REPLICATION_PHYSICAL ? "replication" : login->names.database,
                 stream_is_plain(&login->stream) ? "no encryption" : "SSL encryption");
}

static void refuse_for_no_rule(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    refuse_by_rules(login, "no pg_hba.conf entry", snapshot_text(settings, settings->login.no_rule_hint));
}

static void apply_rule(struct pending_login *login)
{
    const struct herd_chosen_rule *rule = &login->rule;
    bool needs_name = rule->method == HERD_AUTH_CERT || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE_NAME);
    bool needs_certificate = needs_name || (rule->flags & HERD_RULE_NEEDS_CERTIFICATE);
    if (rule->method == HERD_AUTH_REJECT)
        refuse_by_rules(login, "pg_hba.conf rejects connection", "");
    else if (needs_certificate && !tls_peer_is_verified(&login->stream))
        login_refuse(login, (struct refusal){.sqlstate = "28000"},
                     "connection requires a valid client certificate");
    else if (needs_name || rule->method == HERD_AUTH_PEER)
        check_identity(login);
    else
        login_go_to(login, STEP_METHOD);
}

static void on_rule(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct herd_decision decision = decision_of(answer);
    if (decision.kind == HERD_DECISION_ACCEPTED) {
        login->rule = decision.rule;
        apply_rule(login);
    } else if (decision.kind == HERD_DECISION_REFUSED) {
        refuse_for_no_rule(login);
    } else {
        decision_refuse_unavailable(login, &decision);
    }
    login->resume(login);
}

void rule_find(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    struct login_request request = {&login->peer, &login->names, !stream_is_plain(&login->stream),
                                    login->replication == REPLICATION_PHYSICAL};
    if (settings->login.tls_mode == HERD_TLS_REQUIRE && !request.uses_tls && login->peer.family != AF_UNIX) {
        login_refuse(login, (struct refusal){"28000", .hint = "Connect with sslmode=require."},
                     "the pooler requires SSL");
        return;
    }
    const struct herd_rule *rule = policy_rule(settings, &request);
    if (rule == NULL) {
        refuse_for_no_rule(login);
        return;
    }
    const struct herd_rule *first = snapshot_items(settings, settings->login.rules);
    login->rules_id = settings->admission.rules_id;
    login->role_key.lookup_terms = settings->login.lookup_terms;
    login->rule = (struct herd_chosen_rule){(uint32_t)(rule - first), rule->flags, rule->method,
                                            policy_lists(settings, rule->users, login->names.user)};
    if (rule->flags & HERD_RULE_DEFERRED)
        decision_ask(login, HERD_LOGIN_ASK_RULE, (struct bytes){0}, on_rule);
    else
        apply_rule(login);
}
