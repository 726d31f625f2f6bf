#include "activity/incidents.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "protocol/writer.h"

enum {
    NAMED_MAX = 32, /* in a second; further ones are counted by kind alone */
    MESSAGE_SIZE = 512
};

struct burst {
    struct herd_incident incident; /* its count is of those not yet sent */
    struct buffer tail;            /* of the latest */
};

static struct process *own_process;
static struct timer timer;
static struct burst bursts[NAMED_MAX + HERD_INCIDENT_KINDS];
static size_t burst_count;

static void send_burst(struct burst *burst)
{
    struct record record = {
        .type = HERD_EVENT_INCIDENT, .body = BODY_OF(burst->incident), .tail = buffer_bytes(&burst->tail)};
    if (burst->incident.count > 0)
        mailbox_send(&own_process->supervisor, &record);
    burst->incident.count = 0;
    buffer_release(&burst->tail);
}

void incidents_flush(void)
{
    if (burst_count == 0)
        return;
    for (; burst_count > 0; burst_count--)
        send_burst(&bursts[burst_count - 1]);
    timer_stop(&own_process->loop, &timer);
}

static void on_timer(struct timer *expired)
{
    if (mailbox_is_flushed(&own_process->supervisor))
        incidents_flush();
    else
        timer_start(&own_process->loop, expired, own_process->loop.now_ns + SECOND);
}

void incidents_open(struct process *process)
{
    own_process = process;
    timer.expired = on_timer;
}

struct herd_incident incident_of_client(enum herd_incident_kind kind, const struct herd_pool_key *pool,
                                        const struct herd_client_entry *client)
{
    struct herd_incident incident = {.kind = kind};
    name_copy(incident.database, HERD_NAME_SIZE, pool->database);
    name_copy(incident.user, HERD_NAME_SIZE,
              client != NULL && own_process != NULL ? board_client_user(own_process->board, client)
                                                    : pool->user);
    if (client != NULL) {
        incident.peer = client->peer;
        name_copy(incident.application_name, HERD_NAME_SIZE, client->application_name);
    }
    return incident;
}

struct herd_incident incident_of_login(const struct herd_login_names *names, const struct herd_peer *peer)
{
    struct herd_incident incident = {.kind = HERD_INCIDENT_LOGIN_FAILED, .peer = *peer};
    name_copy(incident.database, HERD_NAME_SIZE, names->database);
    name_copy(incident.user, HERD_NAME_SIZE, names->user);
    return incident;
}

static struct burst *find_burst(const struct herd_incident *wanted)
{
    for (struct burst *burst = bursts; burst < bursts + burst_count; burst++) {
        const struct herd_incident *known = &burst->incident;
        if (known->kind == wanted->kind && strcmp(known->database, wanted->database) == 0 &&
            strcmp(known->user, wanted->user) == 0 &&
            strcmp(known->application_name, wanted->application_name) == 0 &&
            memcmp(known->peer.address, wanted->peer.address, sizeof known->peer.address) == 0)
            return burst;
    }
    return NULL;
}

void incident_report(struct herd_incident incident, const char *query, const char *format, ...)
{
    if (own_process == NULL)
        return;
    struct burst *burst = find_burst(&incident);
    if (burst == NULL && burst_count >= NAMED_MAX) {
        incident = (struct herd_incident){.kind = incident.kind};
        burst = find_burst(&incident);
    }
    bool is_first = burst == NULL;
    if (is_first) {
        burst = &bursts[burst_count++];
        burst->incident = incident;
    }
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    buffer_release(&burst->tail);
    write_text(&burst->tail, message);
    write_bytes(&burst->tail, bytes_of_text(query));
    burst->incident.count++;
    own_process->slot->news++;
    if (is_first)
        send_burst(burst);
    timer_ring_by(&own_process->loop, &timer, own_process->loop.now_ns + SECOND);
}
