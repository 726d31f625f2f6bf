#include "relay/cancel.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/clock.h"
#include "protocol/frame.h"
#include "protocol/report.h"
#include "session/naming.h"

static const uint64_t ANSWER_PATIENCE_NS = 10 * SECOND;

/* Its sender is answered only when the server has had it, as a direct one would be. */
struct cancel_request {
    struct link link;
    struct relay *relay;
    struct stream stream; /* closed, for one that came through the keeper */
    struct timer timer;
    struct herd_cancel cancel;
};

static void answer(struct cancel_request *request)
{
    struct relay *relay = request->relay;
    list_remove(&request->link);
    timer_stop(&relay->process->loop, &request->timer);
    if (stream_is_open(&request->stream)) {
        stream_close(&request->stream);
        relay->connection_closed(relay);
    } else {
        mailbox_post(relay->pools.keeper, HERD_LEASE_CANCEL_DONE, BODY_OF(request->cancel));
    }
    free(request);
}

static void answer_all(struct assignment *assignment)
{
    LIST_EACH (link, &assignment->cancel_requests)
        answer(CONTAINER_OF(link, struct cancel_request, link));
}

static void on_cancel_finished(void *context, bool delivered)
{
    struct assignment *assignment = context;
    assignment->cancel = NULL;
    assignment->server->must_close |= !delivered;
    answer_all(assignment);
    assignment_wake(assignment);
}

void cancel_on_server(struct assignment *assignment)
{
    if (assignment->cancel == NULL)
        assignment->cancel = connect_cancel(assignment->relay->pools.connector, &assignment->server->lease,
                                            on_cancel_finished, assignment);
}

void cancel_abandon(struct assignment *assignment)
{
    if (assignment->cancel == NULL)
        return;
    connect_abandon(assignment->cancel);
    answer_all(assignment);
}

/* Whether a statement has come whole, but waits for the pooler's own business with the server. */
static bool has_held_statement(const struct client *client)
{
    struct frame frame;
    return client->assignment != NULL && !client->assignment->session.pipeline.skipping &&
           client->passing == 0 && frame_peek(buffer_bytes(&client->stream.in), &frame) == FRAME_WHOLE &&
           (frame.type == 'Q' || frame.type == 'P' || frame.type == 'B' || frame.type == 'F');
}

/* Whether the client's statement is being prepared again, which may wait for a lock as long as it could
 * itself. */
static bool is_preparing(const struct assignment *assignment)
{
    if (naming_is_awaited(&assignment->session))
        return true;
    return assignment->session.pipeline.for_client == 0 &&
           pipeline_serves_client(&assignment->session.pipeline);
}

bool cancel_client_statement(struct client *client)
{
    struct assignment *assignment = client->assignment;
    bool is_waiting = client->waiter.kind != WAIT_NONE || client->pending->is_held;
    if (assignment != NULL && assignment->session.pipeline.for_client > 0 &&
        !(is_waiting && assignment->long_query != NULL)) {
        assignment->riding.is_cancelled = buffer_size(&assignment->riding.input) > 0;
        cancel_on_server(assignment);
        return true;
    }
    if (client->started && (is_waiting || client->pending->has_server || has_held_statement(client)))
        report_write(client_refusal(client), "ERROR", "57014", NULL,
                     "canceling statement due to user request");
    if (assignment == NULL || !is_preparing(assignment))
        return false;
    cancel_on_server(assignment);
    return true;
}

static struct client *owner_of(struct relay *relay, const struct herd_cancel *cancel)
{
    TABLE_EACH_MATCH (node, &relay->by_pid, cancel->pid) {
        struct client *client = CONTAINER_OF(node, struct client, by_pid);
        if (cancel->key_size == client->key_size &&
            CRYPTO_memcmp(cancel->key, client->key, client->key_size) == 0)
            return client;
    }
    return NULL;
}

static void on_timeout(struct timer *timer)
{
    answer(CONTAINER_OF(timer, struct cancel_request, timer));
}

static struct cancel_request *request_create(struct relay *relay, const struct herd_cancel *cancel)
{
    struct cancel_request *request = memory_zeroed(sizeof *request);
    request->relay = relay;
    request->stream.watch.fd = -1;
    request->cancel = *cancel;
    request->cancel.backend_id = 0;
    request->timer.expired = on_timeout;
    timer_start(&relay->process->loop, &request->timer, relay->process->loop.now_ns + ANSWER_PATIENCE_NS);
    return request;
}

static void serve(struct cancel_request *request, struct client *client)
{
    if (client != NULL && cancel_client_statement(client))
        list_append(&client->assignment->cancel_requests, &request->link);
    else
        answer(request);
}

static void ignore_events(struct stream *stream)
{
    (void)stream;
}

void cancel_from_client(struct relay *relay, struct stream *stream, const struct herd_cancel *cancel)
{
    struct cancel_request *request = request_create(relay, cancel);
    stream_move(&request->stream, stream, ignore_events);
    request->cancel.ticket = ++relay->serial;
    struct client *client = owner_of(relay, cancel);
    if (client == NULL && mailbox_post(relay->pools.keeper, HERD_LEASE_CANCEL, BODY_OF(request->cancel)))
        list_append(&relay->asked_cancels, &request->link);
    else
        serve(request, client);
}

void cancel_from_keeper(struct relay *relay, const struct record *record)
{
    struct herd_cancel cancel;
    record_read_body(record, &cancel, sizeof cancel);
    if (record->type == HERD_LEASE_CANCEL_CLIENT) {
        serve(request_create(relay, &cancel), owner_of(relay, &cancel));
        return;
    }
    LIST_EACH (link, &relay->asked_cancels) {
        struct cancel_request *request = CONTAINER_OF(link, struct cancel_request, link);
        if (request->cancel.ticket == cancel.ticket)
            answer(request);
    }
}
