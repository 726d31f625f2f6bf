#include "keeper/requests.h"

#include "keeper/cancels.h"
#include "keeper/members.h"
#include "keeper/pools.h"
#include "keeper/sockets.h"

/* Every body but a cancel's begins with its pool. */
union request_body {
    struct herd_pool_key pool;
    struct herd_lease lease;
    struct herd_demand demand;
    struct herd_pins pins;
    struct herd_turns turns;
    struct herd_memo memo;
    struct herd_cancel cancel;
};

static void take_socket(struct member *member, const struct herd_lease *terms, struct record *request)
{
    struct lease *lease = ledger_lease_of(&member->keeper->ledger, &member->holder, terms->id);
    if (lease != NULL)
        socket_keep(member->keeper, lease, request);
}

static void take_pipelining(struct member *member, const struct herd_lease *terms)
{
    struct lease *lease = ledger_lease_of(&member->keeper->ledger, &member->holder, terms->id);
    if (lease != NULL)
        socket_note_pipelining(member->keeper, lease, (terms->flags & HERD_LEASE_PIPELINED) != 0);
}

static void take_return(struct member *member, const struct herd_lease *terms, struct record *request)
{
    struct lease *lease = ledger_return(&member->keeper->ledger, &member->holder, terms);
    if (lease == NULL)
        return;
    if (terms->flags & HERD_LEASE_RELAYED)
        socket_keep_stand_in(member->keeper, lease, request);
    socket_stock(member->keeper, lease, request->tail);
}

static void take_declaration(struct member *member, const struct herd_lease *terms, struct record *request)
{
    struct lease *lease = ledger_holding(&member->keeper->ledger, &member->holder, terms);
    if (lease == NULL)
        return;
    if ((terms->flags & HERD_LEASE_RELAYED) && !(terms->flags & HERD_LEASE_LENT))
        socket_keep_stand_in(member->keeper, lease, request);
    else
        socket_keep(member->keeper, lease, request);
}

static void handle_memo(struct member *member, const struct herd_memo *memo, const struct record *request)
{
    struct account *account = account_find(&member->keeper->ledger, &memo->pool);
    if (request->type == HERD_LEASE_FIND_MEMO) {
        struct bytes response = account != NULL ? pool_find_memo(account, memo->subject) : (struct bytes){0};
        member_send(member,
                    &(struct record){.type = HERD_LEASE_MEMO, .body = BODY_OF(*memo), .tail = response});
    } else if (account != NULL) {
        pool_remember(account, memo->subject, request->tail);
    }
}

void request_handle(struct member *member, struct record *request)
{
    struct ledger *ledger = keeper_ledger(member->keeper);
    struct holder *holder = &member->holder;
    union request_body body;
    record_read_body(request, &body, sizeof body);
    if (request->type != HERD_LEASE_CANCEL && request->type != HERD_LEASE_CANCEL_DONE) {
        body.pool.database[HERD_NAME_SIZE - 1] = '\0';
        body.pool.dbname[HERD_NAME_SIZE - 1] = '\0';
        body.pool.user[HERD_NAME_SIZE - 1] = '\0';
    }

    switch (request->type) {
    case HERD_LEASE_DEMAND:
        ledger_demand(ledger, holder, &body.demand);
        break;
    case HERD_LEASE_CLAIM:
        ledger_claim(ledger, holder, &body.pool);
        break;
    case HERD_LEASE_SOCKET:
        take_socket(member, &body.lease, request);
        break;
    case HERD_LEASE_OPENED:
        ledger_opened(ledger, holder, &body.lease);
        break;
    case HERD_LEASE_RETURN:
        take_pipelining(member, &body.lease);
        take_return(member, &body.lease, request);
        break;
    case HERD_LEASE_CLOSED:
        take_pipelining(member, &body.lease);
        ledger_closed(ledger, holder, &body.lease, request->tail);
        break;
    case HERD_LEASE_HOLDING:
        take_declaration(member, &body.lease, request);
        take_pipelining(member, &body.lease);
        break;
    case HERD_LEASE_PIPELINING:
        take_pipelining(member, &body.lease);
        break;
    case HERD_LEASE_DECLARED:
        ledger_holder_declared(ledger, holder);
        break;
    case HERD_LEASE_RECLAIM:
        ledger_reclaim(ledger, holder, body.lease.id);
        break;
    case HERD_LEASE_LEAVE:
        ledger_leave(ledger, holder, &body.pool);
        break;
    case HERD_LEASE_EVICT:
        ledger_evict(ledger);
        break;
    case HERD_LEASE_PINS:
        ledger_pins(ledger, holder, &body.pins);
        break;
    case HERD_LEASE_CROWDED:
        ledger_crowded(ledger, holder, &body.lease.pool);
        break;
    case HERD_LEASE_METERING:
        ledger_metering(ledger, holder, &body.lease.pool);
        break;
    case HERD_LEASE_TURNS:
        ledger_turns(ledger, holder, &body.turns);
        break;
    case HERD_LEASE_REMEMBER:
    case HERD_LEASE_FIND_MEMO:
        handle_memo(member, &body.memo, request);
        break;
    case HERD_LEASE_CANCEL:
        cancels_route(member->keeper, member, &body.cancel);
        break;
    case HERD_LEASE_CANCEL_DONE:
        cancels_done(member, &body.cancel);
        break;
    default:
        break;
    }
}
