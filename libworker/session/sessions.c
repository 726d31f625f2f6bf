#include "session/sessions.h"

#include "session/phases.h"
#include "session/tunnel.h"
#include "wire/report.h"

static struct client *client_of(struct waiter *waiter)
{
    return CONTAINER_OF(waiter, struct client, waiter);
}

static void on_served(struct waiter *waiter, struct server *server)
{
    exchange_begin(client_of(waiter), server);
    client_wake(client_of(waiter));
}

static void on_refused(struct waiter *waiter, struct bytes error)
{
    struct client *client = client_of(waiter);
    struct buffer *refusal = client_refusal(client);
    report_rewrite(refusal, error, (struct report_changes){.severity = client->greeted ? "ERROR" : "FATAL"});
}

static void on_pin_granted(struct waiter *waiter)
{
    client_of(waiter)->may_pin = true;
    client_of(waiter)->pending.permitted_ns = client_now(client_of(waiter));
    client_wake(client_of(waiter));
}

static void on_news(struct waiter *waiter)
{
    client_wake(client_of(waiter));
}

void sessions_init(struct sessions *sessions, struct process *process, struct gate *gate,
                   struct mailbox *keeper, void (*connection_closed)(struct sessions *))
{
    static const struct waiter_handlers handlers = {on_served, on_refused, on_news, on_pin_granted, on_news};
    *sessions = (struct sessions){.process = process, .connection_closed = connection_closed};
    pools_init(&sessions->pools, process, gate, keeper, &handlers);
    bundle_init(&sessions->bundle, &process->loop);
    list_init(&sessions->clients);
    list_init(&sessions->spare_exchanges);
    list_init(&sessions->tunnels);
    list_init(&sessions->asked_cancels);
}

static void wake_all(struct sessions *sessions)
{
    LIST_EACH (link, &sessions->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client_wake(client);
        if (client->exchange != NULL)
            exchange_wake(client->exchange);
    }
}

void sessions_configure(struct sessions *sessions)
{
    bundle_allow_ring(&sessions->bundle, sessions->process->settings->io_uring != 0);
    pools_configure(&sessions->pools);
    LIST_EACH (link, &sessions->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        client->misrouted |= client->pool->rerouted;
    }
    wake_all(sessions);
}

void sessions_depart(struct sessions *sessions, enum departure departure)
{
    if (sessions->departure != DEPARTURE_DRAIN)
        sessions->departure = departure;
    if (departure == DEPARTURE_DRAIN)
        tunnels_close(sessions);
    wake_all(sessions);
}

struct client *sessions_find(struct sessions *sessions, uint64_t client_id)
{
    LIST_EACH (link, &sessions->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->entry->id == client_id)
            return client;
    }
    return NULL;
}
