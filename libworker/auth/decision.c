/* Asking the supervisor to decide something about a login. */
#include <sys/socket.h>

#include "auth/pending_login.h"

static uint32_t connection_of(const struct pending_login *login)
{
    if (login->peer.family == AF_UNIX)
        return HERD_RULE_UNIX;
    return stream_is_plain(&login->stream) ? HERD_RULE_PLAIN_TCP : HERD_RULE_TLS;
}

void decision_ask(struct pending_login *login, enum herd_login_record type, struct bytes tail,
                  void (*answered)(struct question *, const struct record *))
{
    struct herd_login_question body = {
        .rules_id = login->rules_id,
        .exchange_id = login->exchange_id,
        .rule_index = login->rule.index,
        .connection = connection_of(login),
        .physical_replication = login->replication == REPLICATION_PHYSICAL,
        .continues = login->continues_exchange,
        .peer = login->peer,
        .names = login->names,
    };
    login_go_to(login, STEP_WAITING);
    login->question.answered = answered;
    question_ask(&login->authenticator->connector->questions, &login->question,
                 (struct record){.type = type, .body = BODY_OF(body), .tail = tail},
                 settings_of(login)->admission.decision_timeout_ns);
}

struct herd_decision decision_of(const struct record *answer)
{
    struct herd_decision decision = {.cause = "the supervisor did not answer in time"};
    if (answer != NULL)
        record_read_body(answer, &decision, sizeof decision);
    decision.cause[sizeof decision.cause - 1] = '\0';
    return decision;
}

void decision_refuse_unavailable(struct pending_login *login, const struct herd_decision *decision)
{
    login_refuse(
        login, (struct refusal){"57P03", "The pooler's log has the cause.", .cause = decision->cause},
        "could not authenticate user \"%s\": a service that is needed is unavailable", login->names.user);
}
