#include "relay/clients.h"

#include "pool/pools.h"
#include "relay/activity.h"
#include "relay/assignment_run.h"
#include "relay/deadlines.h"
#include "relay/trace.h"
#include "relay/tunnel.h"
#include "relay/upstream.h"

void relay_init(struct relay *relay, struct process *process, struct connector *connector,
                struct mailbox *keeper, void (*connection_closed)(struct relay *))
{
    *relay = (struct relay){.handlers = {upstream_run, assignment_run, deadlines_on_reminder},
                            .process = process,
                            .writes = board_writes(process->board),
                            .connection_closed = connection_closed};
    pools_init(&relay->pools, process, connector, keeper);
    subscriptions_init(&relay->subscriptions, process);
    io_batch_init(&relay->batch, &process->loop);
    rows_init(&relay->rows, process);
    list_init(&relay->clients);
    list_init(&relay->spare_assignments);
    list_init(&relay->tunnels);
    list_init(&relay->asked_cancels);
}

static void wake_all(struct relay *relay)
{
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client_wake(client);
        if (client->assignment != NULL)
            assignment_wake(client->assignment);
    }
}

void relay_configure(struct relay *relay)
{
    io_batch_allow_ring(&relay->batch, relay->process->settings->io_uring != 0);
    relay->hook = trace_is_wanted(relay->process->settings) ? trace_hook : NULL;
    activity_configure(relay);
    pools_configure(&relay->pools);
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client->misrouted |= client->pool->rerouted;
        client->may_be_shut_out = true;
    }
    wake_all(relay);
}

void relay_depart(struct relay *relay, enum departure departure)
{
    if (relay->departure != DEPARTURE_DRAIN)
        relay->departure = departure;
    if (departure == DEPARTURE_DRAIN)
        tunnels_close(relay);
    wake_all(relay);
}
