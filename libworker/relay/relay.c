#include "relay/relay.h"

#include "relay/assignment.h"
#include "relay/tunnel.h"

void relay_init(struct relay *relay, struct process *process, struct gate *gate, struct mailbox *keeper,
                void (*connection_closed)(struct relay *))
{
    *relay = (struct relay){.process = process, .connection_closed = connection_closed};
    pools_init(&relay->pools, process, gate, keeper);
    bundle_init(&relay->bundle, &process->loop);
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
    bundle_allow_ring(&relay->bundle, relay->process->settings->io_uring != 0);
    pools_configure(&relay->pools);
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client->misrouted |= client->pool->rerouted;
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

struct client *relay_find(struct relay *relay, uint64_t client_id)
{
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->entry->id == client_id)
            return client;
    }
    return NULL;
}
