/* The methods that the supervisor carries out: LDAP, PAM, Kerberos and OAuth. A worker only relays. */
#include "auth/pending_login.h"
#include "base/random.h"
#include "credentials/policy.h"
#include "protocol/writer.h"

static const char *method_name(const struct pending_login *login)
{
    switch (login->rule.method) {
    case HERD_AUTH_LDAP:
        return "LDAP";
    case HERD_AUTH_PAM:
        return "PAM";
    case HERD_AUTH_GSS:
        return "GSSAPI";
    default:
        return "OAuth bearer";
    }
}

static void refuse(struct pending_login *login, const struct herd_decision *decision)
{
    if (decision->kind == HERD_DECISION_REFUSED)
        login_refuse(login, (struct refusal){"28000", .cause = decision->cause},
                     "%s authentication failed for user \"%s\"", method_name(login), login->names.user);
    else
        decision_refuse_unavailable(login, decision);
}

/* The server may ask the same directory. A password that the settings have for the user comes first. */
static void keep_password_for_servers(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    const struct herd_account *account = policy_account(settings, login->names.user);
    const struct herd_realm *realm = policy_realm(settings, login->names.database);
    bool is_owner = strcmp(snapshot_text(settings, realm->owner), login->names.user) == 0;
    if (!realm->is_foreign && !is_owner && (account == NULL || account->password == 0))
        keyring_renew_password(&login->authenticator->connector->keyring, &login->proved,
                               bytes_of_text(login->password));
}

static void take_password_decision(struct pending_login *login, const struct herd_decision *decision)
{
    if (decision->kind == HERD_DECISION_ACCEPTED) {
        keep_password_for_servers(login);
        login_go_to(login, STEP_ADMISSION);
        return;
    }
    if (decision->kind == HERD_DECISION_REFUSED)
        delay_count_failure(login);
    refuse(login, decision);
}

static void on_password_decision(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct herd_decision decision = decision_of(answer);
    /* Guesses that were sent together have all passed the first look. */
    if (!delay_if_guessing(login, STEP_CHECK_PASSWORD))
        take_password_decision(login, &decision);
    login->resume(login);
}

void delegated_check_password(struct pending_login *login)
{
    if (!delay_if_guessing(login, STEP_CHECK_PASSWORD))
        decision_ask(login, HERD_LOGIN_ASK_CHECK, bytes_of_text(login->password), on_password_decision);
}

static void relay_reply(struct pending_login *login, struct bytes reply)
{
    struct buffer *out = &login->stream.out;
    write_header(out, 'R', 4 + reply.size);
    write_u32(out, login->rule.method == HERD_AUTH_GSS ? AUTHENTICATION_GSS_CONTINUE
                                                       : AUTHENTICATION_SASL_CONTINUE);
    write_bytes(out, reply);
}

static void on_token_decision(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct herd_decision decision = decision_of(answer);
    struct bytes reply = answer != NULL ? answer->tail : (struct bytes){0};
    if (decision.kind == HERD_DECISION_CONTINUE) {
        login->continues_exchange = true;
        relay_reply(login, reply);
        login_go_to(login, STEP_TOKEN);
    } else if (decision.kind == HERD_DECISION_ACCEPTED) {
        if (reply.size > 0)
            relay_reply(login, reply);
        login_go_to(login, STEP_ADMISSION);
    } else {
        refuse(login, &decision);
    }
    login->resume(login);
}

void delegated_check_token(struct pending_login *login, struct bytes token)
{
    if (!login->continues_exchange)
        login->exchange_id = random_u64();
    decision_ask(login, HERD_LOGIN_ASK_CHECK, token, on_token_decision);
}
