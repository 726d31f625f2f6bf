/* Whether PostgreSQL would let in a client that has shown who it is. A warm pool never asks it, so its
 * catalog is read, for every method alike. */
#include "auth/pending_login.h"
#include "base/clock.h"
#include "credentials/policy.h"

enum {
    MAX_QUESTIONS = 2 /* one for an answer that is old, and one to confirm a refusal */
};

static const uint64_t MAX_AGE_NS = 2 * SECOND;
static const uint64_t PATIENCE_NS = 10 * SECOND;
static const uint64_t BRIEF_PATIENCE_NS = 1 * SECOND; /* for an answer that can be done without */

/* Each has a name between two texts. */
struct bar {
    struct refusal refusal;
    const char *before;
    const char *name;
    const char *after;
};

static bool rests_on_password(const struct pending_login *login)
{
    return login->method == HERD_AUTH_SCRAM || login->method == HERD_AUTH_MD5;
}

static struct bar role_bar(const struct pending_login *login)
{
    const struct herd_role *role = &login->role;
    const char *user = login->names.user;
    /* A role that has never been seen is left to the server, which may be a proxy with names of its own. */
    bool is_gone = role->status == HERD_ROLE_UNKNOWN && role->was_dropped && !login->was_tried;
    if (rests_on_password(login) && (is_gone || role->has_expired))
        return (struct bar){
            {"28P01", .cause = is_gone ? "its role has been dropped" : "its password has expired"},
            "password authentication failed for user ",
            user,
            ""};
    if (is_gone)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " does not exist"};
    if (!role->can_log_in)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " is not permitted to log in"};
    if (role->privileged && !login->may_be_privileged)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " may not log in: " PRIVILEGE_RULE};
    return (struct bar){0};
}

static struct bar find_bar(const struct pending_login *login)
{
    const struct herd_role *role = &login->role;
    if (role->read_ns == 0)
        return (struct bar){0};
    struct bar bar = role_bar(login);
    /* A replication client gets a server connection of its own, and so the server's own verdict. */
    if (bar.name != NULL || login->replication != REPLICATION_NONE ||
        database_is_reserved(login->names.database))
        return bar;
    const char *dbname = snapshot_dbname(settings_of(login), login->names.database);
    if (role->role_is_full)
        return (struct bar){{.sqlstate = "53300"}, "too many connections for role ", login->names.user, ""};
    if (role->database_is_invalid)
        return (struct bar){{"55000", .hint = "Use DROP DATABASE to drop invalid databases."},
                            "cannot connect to invalid database ",
                            dbname,
                            ""};
    if (role->database_is_closed)
        return (struct bar){
            {.sqlstate = "55000"}, "database ", dbname, " is not currently accepting connections"};
    if (!role->can_connect)
        return (struct bar){{"42501", .detail = "User does not have CONNECT privilege."},
                            "permission denied for database ",
                            dbname,
                            ""};
    if (role->database_is_full)
        return (struct bar){{.sqlstate = "53300"}, "too many connections for database ", dbname, ""};
    return bar;
}

/* Under passthrough, the server has said at least whether the role is a superuser. */
static bool needs_answer(const struct pending_login *login)
{
    return !login->may_be_privileged &&
           (login->method != HERD_AUTH_PASSTHROUGH || login->replication != REPLICATION_NONE);
}

static struct role_key standing_key(const struct pending_login *login)
{
    struct role_key key = login->role_key;
    key.topic = TOPIC_STANDING;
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
        roles_remember(&authenticator->roles, standing_key(login), &role);
    take_if_newer(login, &role);
    login->has_asked_in_vain = role.read_ns < login->wanted_since_ns;
    if (answer == NULL)
        roles_note_unanswered(&authenticator->roles, standing_key(login),
                              authenticator->process->loop.now_ns);
    admit(login);
    login_run(login);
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
    if (since_ns > login->since_ns || may_be_new || find_bar(login).name != NULL)
        since_ns = login->since_ns;
    return later(since_ns, before_now(login, MAX_AGE_NS));
}

/* Returns whether the client must wait for it. */
static bool ask_for_answer(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    take_if_newer(login,
                  roles_recall(&authenticator->roles, standing_key(login), before_now(login, ROLE_GRACE_NS)));
    login->wanted_since_ns = oldest_good_answer_ns(login);
    if (login->role.read_ns >= login->wanted_since_ns || login->questions_asked == MAX_QUESTIONS ||
        login->has_asked_in_vain)
        return false;
    bool is_vital = needs_answer(login) && login->role.read_ns == 0;
    if (!is_vital &&
        roles_unanswered_since(&authenticator->roles, standing_key(login), before_now(login, MAX_AGE_NS)))
        return false;
    struct herd_role_question body = {
        .names = login->names, .needs_no_secret = true, .since_ns = login->wanted_since_ns};
    login->questions_asked++;
    login_go_to(login, STEP_WAITING);
    login->question.answered = on_answer;
    question_ask(&authenticator->connector->questions, &login->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)},
                 is_vital ? PATIENCE_NS : BRIEF_PATIENCE_NS);
    return true;
}

/* The server may take a password that has expired, as it does under LDAP: only it can say. */
static bool needs_trial(const struct pending_login *login)
{
    return login->method == HERD_AUTH_PASSTHROUGH && !login->was_tried &&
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

bool standing_is_good(struct pending_login *login)
{
    if (needs_no_role(login))
        return true;
    /* The admin database must stay open while the server is down, and its users need be no roles. */
    bool asks = settings_of(login)->admission.checks_roles && !database_is_reserved(login->names.database);
    if (asks && ask_for_answer(login))
        return false;
    struct bar bar = find_bar(login);
    if (needs_trial(login))
        passthrough_try_again(login);
    else if (bar.name != NULL)
        login_refuse(login, bar.refusal, "%s\"%s\"%s", bar.before, bar.name, bar.after);
    else if (asks && login->role.read_ns == 0 && needs_answer(login))
        identify_refuse_unanswered(login);
    else
        return true;
    return false;
}
