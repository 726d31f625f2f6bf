#include "ledger_harness.h"

#include <stdlib.h>

#include "keeper/ledger/ledger.h"

struct harness {
    struct ledger ledger;
    struct holder holders[HARNESS_HOLDERS];
    bool alive[HARNESS_HOLDERS];
    struct harness_rules rules;
    harness_effect *effect;
    harness_observer *observer;
};

static int index_of(const struct harness *harness, const struct holder *holder)
{
    return (int)(holder - harness->holders);
}

static struct pool_rules rules(void *context, const struct herd_pool_key *key)
{
    (void)key;
    const struct harness_rules *given = &((struct harness *)context)->rules;
    return (struct pool_rules){.settings = {.size = given->size,
                                            .min_size = given->min_size,
                                            .max_pinned = given->max_pinned,
                                            .server_idle_timeout_ns = given->idle_timeout_ns},
                               .user_max_servers = given->user_max_servers,
                               .routed = true,
                               .paused = given->paused != 0,
                               .reconnect_before_ns = given->reconnect_before_ns};
}

static struct sighting observe(void *context, struct share *share)
{
    struct harness *harness = context;
    struct harness_view view = {0};
    harness->observer(index_of(harness, share->holder), &share->account->key, &view);
    return (struct sighting){.clients = view.clients,
                             .idle_servers = view.idle_servers,
                             .last_used_ns = view.last_used_ns,
                             .waiting_since_ns = view.waiting_since_ns,
                             .pace = {view.quick_transactions, view.slow_transactions},
                             .known = true};
}

static void order(void *context, struct holder *holder, uint16_t type, struct bytes body, struct bytes tail)
{
    (void)tail;
    struct harness *harness = context;
    harness->effect(index_of(harness, holder), type, body.data, body.size);
}

static void grant(void *context, struct lease *lease, const struct herd_lease *terms)
{
    uint16_t type = lease->state == LEASE_OPENING ? HERD_LEASE_GRANT_BUDGET : HERD_LEASE_GRANT_SERVER;
    order(context, lease->share->holder, type, BODY_OF(*terms), (struct bytes){0});
}

static void close_lease(void *context, struct lease *lease, enum closing_manner manner)
{
    (void)manner;
    ((struct harness *)context)->effect(-1, HARNESS_CLOSE, &lease->terms, sizeof lease->terms);
}

static void check_on(void *context, struct holder *holder)
{
    order(context, holder, HARNESS_CHECK_ON, (struct bytes){0}, (struct bytes){0});
}

static void ignore_account(void *context, struct account *account)
{
    (void)context;
    (void)account;
}

static struct application_list applications(void *context, struct share *share)
{
    (void)context;
    (void)share;
    return (struct application_list){0};
}

static void allowance_reached(void *context, uint64_t backend_id)
{
    (void)backend_id;
    ((struct harness *)context)->effect(-1, HARNESS_ASK, NULL, 0);
}

static const struct ledger_host HOST = {.rules = rules,
                                        .observe = observe,
                                        .order = order,
                                        .grant = grant,
                                        .close = close_lease,
                                        .check_on = check_on,
                                        .account_settled = ignore_account,
                                        .account_freed = ignore_account,
                                        .applications = applications,
                                        .allowance_reached = allowance_reached};

struct harness *harness_create(uint64_t first_id, harness_effect *effect, harness_observer *observer)
{
    struct harness *harness = memory_zeroed(sizeof *harness);
    harness->effect = effect;
    harness->observer = observer;
    ledger_init(&harness->ledger, &HOST, harness, first_id, 0);
    return harness;
}

int harness_destroy(struct harness *harness)
{
    struct ledger *ledger = &harness->ledger;
    for (int holder = 0; holder < HARNESS_HOLDERS; holder++) {
        if (harness->alive[holder])
            harness_died(harness, holder);
    }
    ledger_holders_listed(ledger);
    ledger_evict(ledger);
    ledger_settle(ledger);
    LIST_EACH (link, &ledger->all_accounts) {
        LIST_EACH (lease_link, &CONTAINER_OF(link, struct account, in_ledger)->leases) {
            struct lease *lease = CONTAINER_OF(lease_link, struct lease, in_account);
            if (lease->state == LEASE_CLOSING)
                ledger_lease_ended(lease);
        }
    }
    ledger_settle(ledger);
    int left =
        (int)(ledger->accounts.count + ledger->shares.count + ledger->leases.count + ledger->ceilings.count);
    table_release(&ledger->ceilings);
    buffer_release(&ledger->allowances);
    table_release(&ledger->accounts);
    table_release(&ledger->shares);
    table_release(&ledger->leases);
    heap_release(&ledger->agenda);
    free(harness);
    return left;
}

void harness_set_time(struct harness *harness, uint64_t now_ns)
{
    harness->ledger.now_ns = now_ns;
}

void harness_configure(struct harness *harness, struct harness_rules rules, int backend_limit, int wake_all,
                       int one_client_workers)
{
    harness->rules = rules;
    ledger_set_limits(&harness->ledger, (struct ledger_limits){(uint32_t)backend_limit, wake_all != 0,
                                                               one_client_workers != 0});
    ledger_reread_rules(&harness->ledger);
}

void harness_allow(struct harness *harness, uint32_t limit, uint32_t kept)
{
    struct herd_allowance allowance = {{.backend_id = 1, .kind = HERD_CEILING_BACKEND}, limit, kept};
    ledger_set_allowances(&harness->ledger, BODY_OF(allowance));
}

void harness_join(struct harness *harness, int holder, int may_hold_leases)
{
    harness->alive[holder] = true;
    ledger_holder_joined(&harness->ledger, &harness->holders[holder],
                         may_hold_leases ? HOLDER_MAY_HOLD_LEASES : HOLDER_IS_NEW);
}

void harness_listed(struct harness *harness)
{
    ledger_holders_listed(&harness->ledger);
}

void harness_died(struct harness *harness, int holder)
{
    harness->alive[holder] = false;
    ledger_holder_died(&harness->ledger, &harness->holders[holder]);
}

void harness_request(struct harness *harness, int holder, int type, const void *body)
{
    struct ledger *ledger = &harness->ledger;
    struct holder *sender = &harness->holders[holder];
    const struct herd_lease *terms = body;
    switch (type) {
    case HERD_LEASE_DEMAND:
        ledger_demand(ledger, sender, body);
        break;
    case HERD_LEASE_CLAIM:
        ledger_claim(ledger, sender, body);
        break;
    case HERD_LEASE_OPENED:
        ledger_opened(ledger, sender, terms);
        break;
    case HERD_LEASE_RETURN:
        ledger_return(ledger, sender, terms);
        break;
    case HERD_LEASE_CLOSED:
        ledger_closed(ledger, sender, terms, (struct bytes){0});
        break;
    case HERD_LEASE_HOLDING:
        ledger_holding(ledger, sender, terms);
        break;
    case HERD_LEASE_DECLARED:
        ledger_holder_declared(ledger, sender);
        break;
    case HERD_LEASE_RECLAIM:
        ledger_reclaim(ledger, sender, terms->id);
        break;
    case HERD_LEASE_LEAVE:
        ledger_leave(ledger, sender, body);
        break;
    case HERD_LEASE_EVICT:
        ledger_evict(ledger);
        break;
    case HERD_LEASE_PINS:
        ledger_pins(ledger, sender, body);
        break;
    default:
        abort();
    }
}

void harness_spoiled(struct harness *harness, uint64_t id)
{
    struct lease *lease = lease_find(&harness->ledger, id);
    if (lease != NULL && lease->state == LEASE_STOCKED)
        ledger_lease_spoiled(lease);
}

void harness_ended(struct harness *harness, uint64_t id)
{
    ledger_lease_ended(lease_find(&harness->ledger, id));
}

uint64_t harness_settle(struct harness *harness)
{
    return ledger_settle(&harness->ledger);
}

uint64_t harness_wakeups(struct harness *harness, int empty)
{
    return empty ? harness->ledger.empty_wakeups : harness->ledger.wakeups;
}

#define REQUIRE(condition)                                                                                   \
    if (!(condition))                                                                                        \
    return #condition

static const char *audit_share(const struct share *share)
{
    uint32_t held = 0;
    uint32_t lent = 0;
    LIST_EACH (link, &share->account->leases) {
        held += CONTAINER_OF(link, struct lease, in_account)->share == share;
        lent += CONTAINER_OF(link, struct lease, in_account)->home == share;
    }
    REQUIRE(held == share->standing.held && lent == share->lent);
    REQUIRE(share->standing.recall_idle + share->standing.recall_next <= held);
    REQUIRE((share->in_askers.position != 0) == (share->standing.wanted > 0));
    REQUIRE(share->present || held + lent > 0);
    REQUIRE(share->standing.wanted == 0 ||
            account_first_asker(share->account)->in_askers.key <= share->in_askers.key);
    return "";
}

static const char *audit_account(const struct account *account)
{
    uint32_t in_state[LEASE_STATES] = {0};
    LIST_EACH (link, &account->leases) {
        const struct lease *lease = CONTAINER_OF(link, struct lease, in_account);
        in_state[lease->state]++;
        REQUIRE((lease->share != NULL) == (lease->state == LEASE_OPENING || lease->state == LEASE_HELD));
        REQUIRE(link_is_listed(&lease->in_stock) == (lease->state == LEASE_STOCKED));
    }
    REQUIRE(memcmp(in_state, account->in_state, sizeof in_state) == 0);

    struct standing sums = {0};
    uint64_t pins = 0;
    uint32_t offers = 0;
    uint32_t empty_handed = 0;
    LIST_EACH (link, &account->shares) {
        const struct share *share = CONTAINER_OF(link, struct share, in_account);
        if (*audit_share(share) != '\0')
            return audit_share(share);
        sums.held += share->standing.held;
        sums.wanted += share->standing.wanted;
        sums.recall_idle += share->standing.recall_idle;
        sums.recall_next += share->standing.recall_next;
        pins += share->pins_held;
        offers += share->offered;
        empty_handed += share->standing.wanted > 0 && share->standing.held == 0;
    }
    REQUIRE(memcmp(&sums, &account->sums, sizeof sums) == 0);
    REQUIRE(pins == account->pins_held && offers == account->offers && empty_handed == account->empty_handed);
    return "";
}

const char *harness_audit(struct harness *harness)
{
    LIST_EACH (link, &harness->ledger.all_ceilings) {
        const struct ceiling *ceiling = CONTAINER_OF(link, struct ceiling, in_ledger);
        uint32_t total = 0;
        uint32_t closing = 0;
        LIST_EACH (member, &ceiling->members) {
            const struct account *account = member_account(member);
            if (*audit_account(account) != '\0')
                return audit_account(account);
            total += account->total;
            closing += account->in_state[LEASE_CLOSING];
        }
        REQUIRE(total == ceiling->total && closing == ceiling->closing);
        REQUIRE(ceiling->key.kind != HERD_CEILING_BACKEND || total == harness->ledger.leases.count);
    }
    return "";
}
