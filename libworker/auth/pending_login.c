/* The states of a pending login, and the ways to refuse one. */
#include "auth/pending_login.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "activity/incidents.h"
#include "base/log.h"
#include "credentials/policy.h"
#include "protocol/report.h"

enum {
    TEXT_SIZE = 512
};

#define TO(step) (1U << (step))

/* Where each step may lead, besides STEP_OVER. Nothing leads on from there, so a refusal is final. */
static const unsigned MOVES[] = {
    [STEP_PROXY_HEADER] = TO(STEP_FIRST_PACKET),
    [STEP_FIRST_PACKET] = TO(STEP_HANDSHAKE) | TO(STEP_RULE),
    [STEP_HANDSHAKE] = TO(STEP_FIRST_PACKET),
    [STEP_RULE] = TO(STEP_WAITING) | TO(STEP_METHOD),
    [STEP_METHOD] = TO(STEP_RULE) | TO(STEP_WAITING) | TO(STEP_SCRAM_FIRST) | TO(STEP_MD5) |
                    TO(STEP_PASSWORD) | TO(STEP_TOKEN) | TO(STEP_ADMISSION),
    [STEP_TOKEN] = TO(STEP_WAITING),
    [STEP_SCRAM_FIRST] = TO(STEP_SCRAM_LATE_FIRST) | TO(STEP_SCRAM_FINAL),
    [STEP_SCRAM_LATE_FIRST] = TO(STEP_SCRAM_FINAL),
    [STEP_SCRAM_FINAL] = TO(STEP_WAITING) | TO(STEP_ADMISSION),
    [STEP_MD5] = TO(STEP_WAITING) | TO(STEP_ADMISSION),
    [STEP_PASSWORD] = TO(STEP_CHECK_PASSWORD),
    [STEP_CHECK_PASSWORD] = TO(STEP_WAITING) | TO(STEP_ADMISSION),
    [STEP_ADMISSION] = TO(STEP_WAITING) | TO(STEP_CHECK_PASSWORD),
    [STEP_WAITING] = TO(STEP_WAITING) | TO(STEP_METHOD) | TO(STEP_TOKEN) | TO(STEP_SCRAM_FIRST) |
                     TO(STEP_SCRAM_FINAL) | TO(STEP_MD5) | TO(STEP_CHECK_PASSWORD) | TO(STEP_ADMISSION),
    [STEP_OVER] = 0,
};

void login_go_to(struct pending_login *login, enum step step)
{
    assert(step == STEP_OVER || (MOVES[login->step] & TO(step)));
    login->step = step;
}

void login_drop(struct pending_login *login, const char *problem, const char *cause)
{
    char line[TEXT_SIZE];
    (void)snprintf(line, sizeof line, "%s%s%s", problem, cause != NULL ? ": " : "",
                   cause != NULL ? cause : "");
    for (char *letter = line; *letter != '\0'; letter++) {
        if ((unsigned char)*letter < ' ' || *letter == 0x7f)
            *letter = '?';
    }
    LOG_WARNING("refused a client from %s: %s", peer_text(&login->peer).text, line);
    incident_report(incident_of_login(&login->names, &login->peer), "", "refused a client: %s", line);
    login->authenticator->process->slot->login.failures++;
    login_go_to(login, STEP_OVER);
}

void login_refuse(struct pending_login *login, struct refusal refusal, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (login->step != STEP_HANDSHAKE)
        report_write_detailed(&login->stream.out, "FATAL", refusal.sqlstate, text, refusal.detail,
                              refusal.hint);
    login_drop(login, text, refusal.cause);
}

bool login_refuse_if_closed(struct pending_login *login)
{
    if (login->authenticator->draining)
        login_refuse(login, (struct refusal){.sqlstate = "57P03"}, "the pooler is shutting down");
    else if (settings_of(login)->testing.refuse_clients)
        login_refuse(login, (struct refusal){.sqlstate = "57P03"},
                     "the database system is not accepting connections");
    return login->step == STEP_OVER;
}

void login_refuse_unanswered(struct pending_login *login)
{
    login_refuse(login, (struct refusal){"57P03", .hint = "Users in [users] need no look-up."},
                 "could not look up user \"%s\": the server cannot be asked now", login->names.user);
}
