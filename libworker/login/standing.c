/* Whether PostgreSQL would let in a client that has shown who it is. A warm pool never asks it, so its
 * catalog is read, for every method alike. */
#include "base/clock.h"
#include "login/arrival.h"
#include "login/policy.h"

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

static bool rests_on_password(const struct arrival *arrival)
{
    return arrival->method == HERD_AUTH_SCRAM || arrival->method == HERD_AUTH_MD5;
}

static struct bar role_bar(const struct arrival *arrival)
{
    const struct herd_role *role = &arrival->role;
    const char *user = arrival->names.user;
    /* A role that has never been seen is left to the server, which may be a proxy with names of its own. */
    bool is_gone = role->status == HERD_ROLE_UNKNOWN && role->was_dropped && !arrival->was_tried;
    if (rests_on_password(arrival) && (is_gone || role->has_expired))
        return (struct bar){
            {"28P01", .cause = is_gone ? "its role has been dropped" : "its password has expired"},
            "password authentication failed for user ",
            user,
            ""};
    if (is_gone)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " does not exist"};
    if (!role->can_log_in)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " is not permitted to log in"};
    if (role->privileged && !arrival->may_be_privileged)
        return (struct bar){{.sqlstate = "28000"}, "role ", user, " may not log in: " PRIVILEGE_RULE};
    return (struct bar){0};
}

static struct bar find_bar(const struct arrival *arrival)
{
    const struct herd_role *role = &arrival->role;
    if (role->read_ns == 0)
        return (struct bar){0};
    struct bar bar = role_bar(arrival);
    /* A replication client gets a server connection of its own, and so the server's own verdict. */
    if (bar.name != NULL || arrival->replication != REPLICATION_NONE ||
        database_is_reserved(arrival->names.database))
        return bar;
    const char *dbname = snapshot_dbname(settings_of(arrival), arrival->names.database);
    if (role->role_is_full)
        return (struct bar){{.sqlstate = "53300"}, "too many connections for role ", arrival->names.user, ""};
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
static bool needs_answer(const struct arrival *arrival)
{
    return !arrival->may_be_privileged &&
           (arrival->method != HERD_AUTH_PASSTHROUGH || arrival->replication != REPLICATION_NONE);
}

static struct role_key standing_key(const struct arrival *arrival)
{
    struct role_key key = arrival->role_key;
    key.topic = TOPIC_STANDING;
    return key;
}

static void take_if_newer(struct arrival *arrival, const struct herd_role *role)
{
    if (role != NULL && role->read_ns > arrival->role.read_ns)
        arrival->role = *role;
}

static void on_answer(struct question *question, const struct record *answer)
{
    struct arrival *arrival = CONTAINER_OF(question, struct arrival, question);
    struct gate *gate = arrival->gate;
    struct herd_role role = {0};
    if (answer != NULL)
        record_read_body(answer, &role, sizeof role);
    if (role.read_ns != 0)
        roles_remember(&gate->roles, standing_key(arrival), &role);
    take_if_newer(arrival, &role);
    arrival->has_asked_in_vain = role.read_ns < arrival->wanted_since_ns;
    if (answer == NULL)
        roles_note_unanswered(&gate->roles, standing_key(arrival), gate->process->loop.now_ns);
    admit(arrival);
    arrival_run(arrival);
}

static uint64_t later(uint64_t first_ns, uint64_t second_ns)
{
    return first_ns > second_ns ? first_ns : second_ns;
}

static uint64_t before_now(const struct arrival *arrival, uint64_t age_ns)
{
    uint64_t now_ns = arrival->gate->process->loop.now_ns;
    return now_ns > age_ns ? now_ns - age_ns : 1;
}

/* No one is refused for what may have been mended before they connected. */
static uint64_t oldest_good_answer_ns(const struct arrival *arrival)
{
    bool may_be_new = arrival->role.status == HERD_ROLE_UNKNOWN && needs_answer(arrival);
    uint64_t since_ns = before_now(arrival, settings_of(arrival)->login.remember_ns);
    if (since_ns > arrival->since_ns || may_be_new || find_bar(arrival).name != NULL)
        since_ns = arrival->since_ns;
    return later(since_ns, before_now(arrival, MAX_AGE_NS));
}

/* Returns whether the client must wait for it. */
static bool ask_for_answer(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    take_if_newer(arrival,
                  roles_recall(&gate->roles, standing_key(arrival), before_now(arrival, ROLE_GRACE_NS)));
    arrival->wanted_since_ns = oldest_good_answer_ns(arrival);
    if (arrival->role.read_ns >= arrival->wanted_since_ns || arrival->questions_asked == MAX_QUESTIONS ||
        arrival->has_asked_in_vain)
        return false;
    bool is_vital = needs_answer(arrival) && arrival->role.read_ns == 0;
    if (!is_vital &&
        roles_unanswered_since(&gate->roles, standing_key(arrival), before_now(arrival, MAX_AGE_NS)))
        return false;
    struct herd_role_question body = {
        .names = arrival->names, .needs_no_secret = true, .since_ns = arrival->wanted_since_ns};
    arrival->questions_asked++;
    arrival_go_to(arrival, STEP_WAITING);
    arrival->question.answered = on_answer;
    question_ask(&gate->questions, &arrival->question,
                 (struct record){.type = HERD_LOGIN_ASK_ROLE, .body = BODY_OF(body)},
                 is_vital ? PATIENCE_NS : BRIEF_PATIENCE_NS);
    return true;
}

/* The server may take a password that has expired, as it does under LDAP: only it can say. */
static bool needs_trial(const struct arrival *arrival)
{
    return arrival->method == HERD_AUTH_PASSTHROUGH && !arrival->was_tried &&
           (arrival->role.has_expired || arrival->role.was_dropped);
}

bool standing_is_good(struct arrival *arrival)
{
    /* The admin database must stay open while the server is down, and its users need be no roles. */
    bool asks =
        settings_of(arrival)->admission.checks_roles && !database_is_reserved(arrival->names.database);
    if (asks && ask_for_answer(arrival))
        return false;
    struct bar bar = find_bar(arrival);
    if (needs_trial(arrival))
        passthrough_try_again(arrival);
    else if (bar.name != NULL)
        arrival_refuse(arrival, bar.refusal, "%s\"%s\"%s", bar.before, bar.name, bar.after);
    else if (asks && arrival->role.read_ns == 0 && needs_answer(arrival))
        identify_refuse_unanswered(arrival);
    else
        return true;
    return false;
}
