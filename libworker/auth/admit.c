/* The one place that lets a client in. */
#include "auth/pending_login.h"
#include "auth/quota.h"
#include "base/clock.h"
#include "base/random.h"
#include "credentials/policy.h"
#include "protocol/writer.h"

static const uint64_t RECOUNT_WITHIN_NS = 2 * MILLISECOND;

static void on_recount(struct timer *timer)
{
    struct pending_login *login = CONTAINER_OF(timer, struct pending_login, recount);
    login_go_to(login, STEP_ADMISSION);
    login->resume(login);
}

static bool finds_place(struct pending_login *login)
{
    struct process *process = login->authenticator->process;
    enum quota_verdict verdict = quota_claim(process, &login->names);
    if (verdict == QUOTA_GRANTED)
        return true;
    quota_settle(process);
    if (verdict == QUOTA_USER_FULL) {
        login_refuse(login, (struct refusal){"53300", .hint = "The limit is the user's max_clients."},
                     "too many connections for role \"%s\"", login->names.user);
    } else if (verdict == QUOTA_DATABASE_FULL) {
        login_refuse(login, (struct refusal){"53300", .hint = "The limit is the database's max_clients."},
                     "too many connections for database \"%s\"", login->names.database);
    } else {
        login_go_to(login, STEP_WAITING);
        login->recount.expired = on_recount;
        timer_start(&process->loop, &login->recount, process->loop.now_ns + random_u64() % RECOUNT_WITHIN_NS);
    }
    return false;
}

static bool may_administer(struct pending_login *login)
{
    const struct herd_settings *settings = settings_of(login);
    if (policy_lists(settings, settings->login.admin_users, login->names.user))
        return true;
    login_refuse(
        login,
        (struct refusal){"42501",
                         .hint = "To reach a database of that name, give it another in [databases]."},
        "database \"%s\" is reserved for the pooler's administration, and \"%s\" is not in admin.users",
        login->names.database, login->names.user);
    return false;
}

/* Its database may lead to other servers by now than the ones that have accepted it. */
static bool refuse_if_outdated(struct pending_login *login)
{
    if ((login->role_key.realm & HERD_REALM_UNTRUSTED) &&
        login->role_key.lookup_terms != settings_of(login)->login.lookup_terms)
        login_refuse(login, (struct refusal){"57P03", .hint = "Connect again."},
                     "the pooler's backends changed during the login");
    return login->step == STEP_OVER;
}

static bool refuse_if_unknown(struct pending_login *login)
{
    const char *name = login->names.database;
    if (snapshot_database(settings_of(login), name)->is_unknown && !database_is_reserved(name))
        login_refuse(login, (struct refusal){"3D000", .hint = "The pooler serves only those in [databases]."},
                     "database \"%s\" does not exist", name);
    return login->step == STEP_OVER;
}

static bool may_enter(struct pending_login *login)
{
    if (login_refuse_if_closed(login) || refuse_if_outdated(login) || refuse_if_unknown(login) ||
        !role_status_permits(login))
        return false;
    if (database_is_reserved(login->names.database))
        return may_administer(login);
    return finds_place(login);
}

void admit(struct pending_login *login)
{
    if (!may_enter(login))
        return;
    if (!login->withholds_keys)
        keyring_share(&login->authenticator->connector->keyring, &login->proved, (struct bytes){0});
    write_header(&login->stream.out, 'R', 4);
    write_u32(&login->stream.out, AUTHENTICATION_OK);
    login->ending = ENDING_ADMITTED;
    login_go_to(login, STEP_OVER);
}
