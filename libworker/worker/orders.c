#include "worker/orders.h"

#include "pool/leases.h"
#include "pool/pools.h"
#include "pool/positions.h"
#include "relay/activity.h"
#include "relay/cancel.h"
#include "relay/clients.h"
#include "relay/lifecycle.h"
#include "relay/moving.h"
#include "relay/pid_requests.h"
#include "relay/trace.h"
#include "worker/connections.h"
#include "worker/retirement.h"

static void take_settings(struct worker *worker, struct record *order)
{
    struct process *process = &worker->process;
    if (!process_take_settings(process, order))
        return;
    if (worker->acceptor == NULL)
        connections_init(worker);
    connector_configure(&worker->connector);
    authenticator_configure(worker->authenticator);
    relay_configure(&worker->relay);
    acceptor_configure(worker->acceptor);
    retirement_review_wear(worker);
    retirement_review_idleness(worker);
    process_confirm_settings(process);
}

void orders_take_from_keeper(struct mailbox *mailbox, struct record *record)
{
    struct worker *worker = CONTAINER_OF(mailbox, struct worker, keeper);
    if (record->type != HERD_LEASE_CANCEL_CLIENT && record->type != HERD_LEASE_CANCEL_ANSWERED)
        leases_handle(&worker->relay.pools, record);
    else if (!pid_requests_take(&worker->relay, record))
        cancel_from_keeper(&worker->relay, record);
}

void orders_keeper_gone(struct mailbox *mailbox)
{
    leases_keeper_lost(&CONTAINER_OF(mailbox, struct worker, keeper)->relay.pools);
}

static void take_keeper(struct worker *worker, struct record *order)
{
    mailbox_close(&worker->keeper);
    orders_keeper_gone(&worker->keeper);
    int fd = record_take_fd(order, 0);
    if (fd >= 0 && mailbox_open(&worker->keeper, fd))
        leases_declare(&worker->relay.pools);
    else
        worker->gives_up = true; /* the keeper would wait for this worker's leases for ever */
}

static void take_warm(struct worker *worker, const struct record *order)
{
    struct herd_login_names names;
    record_read_body(order, &names, sizeof names);
    struct pool *pool = worker->retiring ? NULL : pools_choose(&worker->relay.pools, &names);
    if (pool != NULL)
        pool_warm(pool);
}

static void take_order_about_client(struct worker *worker, uint16_t type, uint64_t client_id)
{
    struct client *client = client_find(&worker->relay, client_id);
    if (client != NULL && type == HERD_ORDER_CANCEL)
        cancel_client_statement(client);
    else if (client != NULL)
        client_fail(client, "57P01", NULL, "terminating connection due to administrator command");
}

static void take_core_order(struct worker *worker, struct record *order)
{
    struct herd_token token;
    record_read_body(order, &token, sizeof token);
    switch (order->type) {
    case HERD_ORDER_PING:
        mailbox_post_token(&worker->process.supervisor, HERD_EVENT_PONG, token.value);
        break;
    case HERD_ORDER_KEEPER:
        take_keeper(worker, order);
        break;
    case HERD_ORDER_NOTIFIER:
        subscriptions_connect(&worker->relay.subscriptions, order);
        break;
    case HERD_ORDER_POSITION:
        positions_take(&worker->relay.pools, order);
        break;
    case HERD_ORDER_RETIRE:
        retirement_take_order(worker, order);
        break;
    case HERD_ORDER_SHED_CLIENTS:
        moving_shed(&worker->relay, token.value);
        break;
    case HERD_ORDER_SHED_BUSY:
        moving_shed_busy(&worker->relay, token.value);
        break;
    case HERD_ORDER_ADOPT_CLIENT:
        connections_adopt(worker, order);
        break;
    case HERD_ORDER_WARM:
        take_warm(worker, order);
        break;
    case HERD_ORDER_DISCONNECT:
    case HERD_ORDER_CANCEL:
        take_order_about_client(worker, order->type, token.value);
        break;
    case HERD_ORDER_REPORT:
        activity_flush(&worker->relay);
        break;
    case HERD_ORDER_VERDICT:
        trace_take_verdict(&worker->relay, order);
        break;
    default:
        break;
    }
}

void orders_take(struct mailbox *mailbox, struct record *order)
{
    struct worker *worker = CONTAINER_OF(mailbox, struct worker, process.supervisor);
    if (order->type == HERD_ORDER_SETTINGS)
        take_settings(worker, order);
    else if (worker->acceptor == NULL)
        worker->gives_up = true; /* its first settings could not be read */
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_ACCEPT)
        acceptor_handle(worker->acceptor, order);
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_LOGIN)
        authenticator_handle(worker->authenticator, order);
    else
        take_core_order(worker, order);
}
