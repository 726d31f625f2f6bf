#include "keeper/ledger_host.h"

#include "keeper/members.h"
#include "keeper/pools.h"
#include "keeper/sockets.h"

static struct pool_rules rules(void *keeper, const struct herd_pool_key *key)
{
    return snapshot_pool_rules(((struct keeper *)keeper)->process.settings, key);
}

static struct sighting observe(void *keeper, struct share *share)
{
    (void)keeper;
    return member_observe(member_of(share->holder), share);
}

static void order(void *keeper, struct holder *holder, uint16_t type, struct bytes body, struct bytes tail)
{
    (void)keeper;
    member_send(member_of(holder), &(struct record){.type = type, .body = body, .tail = tail});
}

static void grant(void *keeper, struct lease *lease, const struct herd_lease *terms)
{
    socket_grant(keeper, lease, terms);
}

static void close_lease(void *keeper, struct lease *lease, enum closing_manner manner)
{
    socket_close(keeper, lease, manner);
}

static void check_on(void *keeper, struct holder *holder)
{
    (void)keeper;
    member_check_on(member_of(holder));
}

static void account_settled(void *keeper, struct account *account)
{
    pool_settled(keeper, account);
}

static void account_freed(void *keeper, struct account *account)
{
    pool_freed(keeper, account);
}

static struct application_rules application_rules(void *keeper, const char *name)
{
    return snapshot_application_rules(((struct keeper *)keeper)->process.settings, name);
}

static struct application_list applications(void *keeper, struct share *share)
{
    (void)keeper;
    return member_applications(member_of(share->holder), share);
}

static void allowance_reached(void *keeper, uint64_t backend_id)
{
    mailbox_post_token(&((struct keeper *)keeper)->process.supervisor, HERD_EVENT_ALLOWANCE_REACHED,
                       backend_id);
}

const struct ledger_host keeper_ledger_host = {.rules = rules,
                                               .observe = observe,
                                               .order = order,
                                               .grant = grant,
                                               .close = close_lease,
                                               .check_on = check_on,
                                               .account_settled = account_settled,
                                               .account_freed = account_freed,
                                               .application_rules = application_rules,
                                               .applications = applications,
                                               .allowance_reached = allowance_reached};
