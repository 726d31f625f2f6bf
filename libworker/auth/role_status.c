/* Whether PostgreSQL would let in a client that has shown who it is. A warm pool never asks it, so its
 * catalog is read, for every method alike. */
#include "auth/pending_login.h"
#include "base/clock.h"
#include "credentials/policy.h"

enum {
    MAX_QUESTIONS = 2 /* one for an answer that is old, and one to confirm a refusal */
};

static const uint64_t MAX_AGE_NS = 2 * SECOND;
static const uint64_t TIMEOUT_NS = 10 * SECOND;
static const uint64_t BRIEF_TIMEOUT_NS = 1 * SECOND; /* for an answer that can be done without */

/* Each has a name between two texts. */
struct denial {
    struct refusal refusal;
    const char *before;
    const char *name;
    const char *after;
};

static bool rests_on_password(const struct pending_login *login)
{
    return login->rule.method == HERD_AUTH_SCRAM || login->rule.method == HERD_AUTH_MD5;
}

static struct denial role_denial(const struct pending_login *login)
{
    const struct herd_role *role = &login->role;
    const char *user = login->names.user;
    /* A role that has never been seen is left to the server, which may be a proxy with names of its own. */
    bool is_gone = role->status == HERD_ROLE_UNKNOWN && role->was_dropped && !login->server_has_checked;
    if (rests_on_password(login) && (is_gone || role->has_expired))
        return (struct denial){
            {"28P01", .cause = is_gone ? "its role has been dropped" : "its password has expired"},
            "password authentication failed for user ",
            user,
            ""};
    if (is_gone)
        return (struct denial){{.sqlstate = "28000"}, "role ", user, " does not exist"};
    if (!role->can_log_in)
        return (struct denial){{.sqlstate = "28000"}, "role ", user, " is not permitted to log in"};
    if (role->privileged && !login->may_be_privileged)
        return (struct denial){{.sqlstate = "28000"}, "role ", user, " may not log in: " PRIVILEGE_RULE};
    return (struct denial){0};
}

static struct denial find_denial(const struct pending_login *login)
{
    const struct herd_role *role = &login->role;
    if (role->read_ns == 0)
        return (struct denial){0};
    struct denial denial = role_denial(login);
    /* A replication client gets a server connection of its own, and so the server's own verdict. */
    if (denial.name != NULL || login->replication != REPLICATION_NONE ||
        database_is_reserved(login->names.database))
        return denial;
    const char *dbname = snapshot_dbname(settings_of(login), login->names.database);
    if (role->role_is_full)
        return (struct denial){
            {.sqlstate = "53300"}, "too many connections for role ", login->names.user, ""};
    if (role->database_is_invalid)
        return (struct denial){{"55000", .hint = "Use DROP DATABASE to drop invalid databases."},
                               "cannot connect to invalid database ",
                               dbname,
                               ""};
    if (role->database_is_closed)
        return (struct denial){
            {.sqlstate = "55000"}, "database ", dbname, " is not currently accepting connections"};
    if (!role->can_connect)
        return (struct denial){{"42501", .detail = "User does not have CONNECT privilege."},
                               "permission denied for database ",
                               dbname,
                               ""};
    if (role->database_is_full)
        return (struct denial){{.sqlstate = "53300"}, "too many connections for database ", dbname, ""};
    return denial;
}

/* Under passthrough, the server has said at least whether the role is a superuser. */
static bool needs_answer(const struct pending_login *login)
{
    return !login->may_be_privileged &&
           (login->rule.method != HERD_AUTH_PASSTHROUGH || login->replication != REPLICATION_NONE);
}

static struct role_key status_key(const struct pending_login *login)
{
    struct role_key key = login->role_key;
    key.topic = TOPIC_STATUS;
    return key;
}

static void take_if_newer(struct pending_login *login, const struct herd_role *role)
{
    if (role != NULL && role->read_ns > login->role.read_ns)
        login->role = *role;
}

static void on_answer(struct question *question, const struct record *answer)
{
    struct pending_login *login = CONTAINER_OF(question, struct pending_login, question);
    struct authenticator *authenticator = login->authenticator;
    struct herd_role role = {0};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.read_ns != 0)
        roles_remember(&authenticator->roles, status_key(login), &role);
    take_if_newer(login, &role);
    login->got_no_answer = role.read_ns < login->wanted_since_ns;
    if (answer == NULL)
        roles_note_unanswered(&authenticator->roles, status_key(login), authenticator->process->loop.now_ns);
    login_go_to(login, STEP_ADMISSION);
    login->resume(login);
}

static uint64_t later(uint64_t first_ns, uint64_t second_ns)
{
    return first_ns > second_ns ? first_ns : second_ns;
}

static uint64_t before_now(const struct pending_login *login, uint64_t age_ns)
{
    uint64_t now_ns = login->authenticator->process->loop.now_ns;
    return now_ns > age_ns ? now_ns - age_ns : 1;
}

/* No one is refused for what may have been mended before they connected. */
static uint64_t oldest_good_answer_ns(const struct pending_login *login)
{
    bool may_be_new = login->role.status == HERD_ROLE_UNKNOWN && needs_answer(login);
    uint64_t since_ns = before_now(login, settings_of(login)->login.remember_ns);
    if (since_ns > login->since_ns || may_be_new || find_denial(login).name != NULL)
        since_ns = login->since_ns;
    return later(since_ns, before_now(login, MAX_AGE_NS));
}

/* Returns whether the client must wait for it. */
static bool ask_for_answer(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    take_if_newer(login,
                  roles_recall(&authenticator->roles, status_key(login), before_now(login, ROLE_GRACE_NS)));
    login->wanted_since_ns = oldest_good_answer_ns(login);
    if (login->role.read_ns >= login->wanted_since_ns || login->questions_asked == MAX_QUESTIONS ||
        login->got_no_answer)
        return false;
    bool is_required = needs_answer(login) && login->role.read_ns == 0;
    if (!is_required &&
        roles_unanswered_since(&authenticator->roles, status_key(login), before_now(login, MAX_AGE_NS)))
        return false;
    struct herd_role_question body = {
        .names = login->names, .needs_no_secret = true, .since_ns = login->wanted_since_ns};
    login->questions_asked++;
    login_go_to(login, STEP_WAITING);
    login->question.answered = on_answer;
    question_ask(&authenticator->connector->questions, &login->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)},
                 is_required ? TIMEOUT_NS : BRIEF_TIMEOUT_NS);
    return true;
}

/* The server may take a password that has expired, as it does under LDAP: only it can say. */
static bool needs_server_check(const struct pending_login *login)
{
    return login->rule.method == HERD_AUTH_PASSTHROUGH && !login->server_has_checked &&
           (login->role.has_expired || login->role.was_dropped);
}

/* Under a server_user, a listed user is the pooler's alone, whatever role has the same name. */
static bool needs_no_role(const struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    const char *user = login->names.user;
    const struct herd_account *account = policy_account(settings, user);
    return account != NULL && (account->secret.has_scram || account->secret.has_md5) &&
           strcmp(snapshot_server_user(settings, login->names.database, user), user) != 0;
}

bool role_status_permits(struct pending_login *login)
{
    if (needs_no_role(login))
        return true;
    /* The admin database must stay open while the server is down, and its users need be no roles. */
    bool asks = settings_of(login)->admission.checks_roles && !database_is_reserved(login->names.database);
    if (asks && ask_for_answer(login))
        return false;
    struct denial denial = find_denial(login);
    if (needs_server_check(login)) {
        login->needs_server_check = true;
        login_go_to(login, STEP_CHECK_PASSWORD);
        return false;
    }
    if (denial.name != NULL)
        login_refuse(login, denial.refusal, "%s\"%s\"%s", denial.before, denial.name, denial.after);
    else if (asks && login->role.read_ns == 0 && needs_answer(login))
        login_refuse_unanswered(login);
    else
        return true;
    return false;
}
