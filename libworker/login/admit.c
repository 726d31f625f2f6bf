/* The one place that lets a client in. */
#include "base/clock.h"
#include "base/random.h"
#include "login/arrival.h"
#include "login/policy.h"
#include "login/quota.h"
#include "wire/writer.h"

static const uint64_t RECOUNT_WITHIN_NS = 2 * MILLISECOND;

static void on_recount(struct timer *timer)
{
    struct arrival *arrival = CONTAINER_OF(timer, struct arrival, recount);
    admit(arrival);
    arrival_run(arrival);
}

static bool finds_place(struct arrival *arrival)
{
    struct process *process = arrival->gate->process;
    enum quota_verdict verdict = quota_claim(process, &arrival->names);
    if (verdict == QUOTA_GRANTED)
        return true;
    quota_settle(process);
    if (verdict == QUOTA_USER_FULL) {
        arrival_refuse(arrival, (struct refusal){"53300", .hint = "The limit is the user's max_clients."},
                       "too many connections for role \"%s\"", arrival->names.user);
    } else if (verdict == QUOTA_DATABASE_FULL) {
        arrival_refuse(arrival, (struct refusal){"53300", .hint = "The limit is the database's max_clients."},
                       "too many connections for database \"%s\"", arrival->names.database);
    } else {
        arrival_go_to(arrival, STEP_WAITING);
        arrival->recount.expired = on_recount;
        timer_start(&process->loop, &arrival->recount,
                    process->loop.now_ns + random_u64() % RECOUNT_WITHIN_NS);
    }
    return false;
}

static bool may_administer(struct arrival *arrival)
{
    const struct herd_settings *settings = settings_of(arrival);
    if (policy_lists(settings, settings->login.admin_users, arrival->names.user))
        return true;
    arrival_refuse(
        arrival,
        (struct refusal){"42501",
                         .hint = "To reach a database of that name, give it another in [databases]."},
        "database \"%s\" is reserved for the pooler's administration, and \"%s\" is not in admin.users",
        arrival->names.database, arrival->names.user);
    return false;
}

/* Its database may lead to other servers by now than the ones that have vouched for it. */
static bool refuse_if_outdated(struct arrival *arrival)
{
    if ((arrival->role_key.realm & HERD_REALM_UNTRUSTED) &&
        arrival->role_key.lookup_terms != settings_of(arrival)->login.lookup_terms)
        arrival_refuse(arrival, (struct refusal){"57P03", .hint = "Connect again."},
                       "the pooler's backends changed during the login");
    return arrival->step == STEP_OVER;
}

static bool may_enter(struct arrival *arrival)
{
    if (opening_refuse_if_closed(arrival) || refuse_if_outdated(arrival) || !standing_is_good(arrival))
        return false;
    if (database_is_reserved(arrival->names.database))
        return may_administer(arrival);
    return finds_place(arrival);
}

void admit(struct arrival *arrival)
{
    if (!may_enter(arrival))
        return;
    if (!arrival->withholds_keys)
        keyring_share(&arrival->gate->keyring, &arrival->proved, (struct bytes){0});
    write_header(&arrival->stream.out, 'R', 4);
    write_u32(&arrival->stream.out, AUTHENTICATION_OK);
    arrival->ending = ENDING_ADMITTED;
    arrival_go_to(arrival, STEP_OVER);
}
