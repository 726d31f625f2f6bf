#include "session/cancel.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/clock.h"
#include "wire/frame.h"
#include "wire/report.h"

static const uint64_t ANSWER_PATIENCE_NS = 10 * SECOND;

/* Its sender is answered only when the server has had it, as a direct one would be. */
struct cancel_request {
    struct link link;
    struct sessions *sessions;
    struct stream stream; /* closed, for one that came through the keeper */
    struct timer timer;
    struct herd_cancel cancel;
};

static void answer(struct cancel_request *request)
{
    struct sessions *sessions = request->sessions;
    list_remove(&request->link);
    timer_stop(&sessions->process->loop, &request->timer);
    if (stream_is_open(&request->stream)) {
        stream_close(&request->stream);
        sessions->connection_closed(sessions);
    } else {
        mailbox_post(sessions->pools.keeper, HERD_LEASE_CANCEL_DONE, BODY_OF(request->cancel));
    }
    free(request);
}

static void answer_all(struct exchange *exchange)
{
    LIST_EACH (link, &exchange->cancel_requests)
        answer(CONTAINER_OF(link, struct cancel_request, link));
}

static void on_cancel_finished(void *context, bool delivered)
{
    struct exchange *exchange = context;
    exchange->cancel = NULL;
    exchange->server->doomed |= !delivered;
    answer_all(exchange);
    exchange_wake(exchange);
}

void cancel_on_server(struct exchange *exchange)
{
    if (exchange->cancel == NULL)
        exchange->cancel = dial_cancel(exchange->sessions->pools.gate, &exchange->server->lease,
                                       on_cancel_finished, exchange);
}

void cancel_abandon(struct exchange *exchange)
{
    if (exchange->cancel == NULL)
        return;
    dial_abandon(exchange->cancel);
    answer_all(exchange);
}

/* Whether a statement has come whole, but waits for the pooler's own business with the server. */
static bool has_held_statement(const struct client *client)
{
    struct frame frame;
    return client->exchange != NULL && !client->exchange->skipping && client->passing == 0 &&
           frame_peek(buffer_bytes(&client->stream.in), &frame) == FRAME_WHOLE &&
           (frame.type == 'Q' || frame.type == 'P' || frame.type == 'B' || frame.type == 'F');
}

/* Whether the client's statement is being prepared again, which may wait for a lock as long as it could
 * itself. */
static bool is_preparing(const struct exchange *exchange)
{
    if (exchange->phase == PHASE_PRELUDE)
        return buffer_size(&exchange->notes.strays) > 0;
    return exchange->replies.for_client == 0 && replies_serve_client(&exchange->replies);
}

bool cancel_client_statement(struct client *client)
{
    struct exchange *exchange = client->exchange;
    bool is_waiting = client->waiter.kind != WAIT_NONE || client->pending.paused || client->pending.unjudged;
    if (exchange != NULL && exchange->replies.for_client > 0 &&
        !(is_waiting && exchange->long_query != NULL)) {
        cancel_on_server(exchange);
        return true;
    }
    if (client->greeted &&
        (is_waiting || (exchange != NULL && exchange->reserved) || has_held_statement(client)))
        report_write(client_refusal(client), "ERROR", "57014", NULL,
                     "canceling statement due to user request");
    if (exchange == NULL || !is_preparing(exchange))
        return false;
    cancel_on_server(exchange);
    return true;
}

static struct client *owner_of(struct sessions *sessions, const struct herd_cancel *cancel)
{
    TABLE_EACH_MATCH (node, &sessions->by_pid, cancel->pid) {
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

static struct cancel_request *request_create(struct sessions *sessions, const struct herd_cancel *cancel)
{
    struct cancel_request *request = memory_zeroed(sizeof *request);
    request->sessions = sessions;
    request->stream.watch.fd = -1;
    request->cancel = *cancel;
    request->timer.expired = on_timeout;
    timer_start(&sessions->process->loop, &request->timer,
                sessions->process->loop.now_ns + ANSWER_PATIENCE_NS);
    return request;
}

static void serve(struct cancel_request *request, struct client *client)
{
    if (client != NULL && cancel_client_statement(client))
        list_append(&client->exchange->cancel_requests, &request->link);
    else
        answer(request);
}

static void ignore_events(struct stream *stream)
{
    (void)stream;
}

void cancel_from_client(struct sessions *sessions, struct stream *stream, const struct herd_cancel *cancel)
{
    struct cancel_request *request = request_create(sessions, cancel);
    stream_move(&request->stream, stream, ignore_events);
    request->cancel.ticket = ++sessions->serial;
    struct client *client = owner_of(sessions, cancel);
    if (client == NULL && mailbox_post(sessions->pools.keeper, HERD_LEASE_CANCEL, BODY_OF(request->cancel)))
        list_append(&sessions->asked_cancels, &request->link);
    else
        serve(request, client);
}

void cancel_from_keeper(struct sessions *sessions, const struct record *record)
{
    struct herd_cancel cancel;
    record_read_body(record, &cancel, sizeof cancel);
    if (record->type == HERD_LEASE_CANCEL_CLIENT) {
        serve(request_create(sessions, &cancel), owner_of(sessions, &cancel));
        return;
    }
    LIST_EACH (link, &sessions->asked_cancels) {
        struct cancel_request *request = CONTAINER_OF(link, struct cancel_request, link);
        if (request->cancel.ticket == cancel.ticket)
            answer(request);
    }
}
