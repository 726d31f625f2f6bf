#include "worker/connections.h"

#include "relay/cancel.h"
#include "relay/clients.h"
#include "relay/moving.h"
#include "relay/startup.h"
#include "relay/tunnel.h"
#include "worker/retirement.h"

static void on_connection_closed(struct relay *relay)
{
    struct worker *worker = CONTAINER_OF(relay, struct worker, relay);
    worker->connections--;
    acceptor_client_left(worker->acceptor);
    retirement_review_idleness(worker);
}

static void on_accepted(void *context, int fd, const struct herd_peer *peer)
{
    struct worker *worker = context;
    worker->connections++;
    worker->process.slot->clients_served++;
    retirement_review_wear(worker);
    authenticator_enter(worker->authenticator, fd, peer);
}

static void on_admitted(void *context, struct admission *admission)
{
    struct worker *worker = context;
    if (admission->kind == ADMIT_POOLED)
        startup_admit(&worker->relay, admission);
    else
        tunnel_admit(&worker->relay, admission);
}

static void on_cancel_requested(void *context, struct stream *stream, const struct herd_cancel *cancel)
{
    cancel_from_client(&((struct worker *)context)->relay, stream, cancel);
}

static void on_turned_away(void *context)
{
    on_connection_closed(&((struct worker *)context)->relay);
}

void connections_adopt(struct worker *worker, struct record *order)
{
    if (worker->relay.departure == DEPARTURE_MOVE && order->fd_count > 0) {
        order->type = HERD_EVENT_CLIENT_MOVING;
        mailbox_send(&worker->process.supervisor, order);
        return;
    }
    worker->connections++;
    acceptor_client_adopted(worker->acceptor);
    moving_adopt(&worker->relay, order);
}

void connections_init(struct worker *worker)
{
    static const struct authenticator_handlers handlers = {on_admitted, on_cancel_requested, on_turned_away};
    struct process *process = &worker->process;
    connector_init(&worker->connector, process);
    worker->authenticator = authenticator_create(&worker->connector, &handlers, worker);
    relay_init(&worker->relay, process, &worker->connector, &worker->keeper, on_connection_closed);
    worker->acceptor = acceptor_create(process, on_accepted, worker);
}
