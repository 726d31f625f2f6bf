#include "accept/refusal.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "protocol/proxy.h"
#include "protocol/reader.h"
#include "protocol/report.h"
#include "protocol/startup.h"
#include "tls/transport.h"

enum {
    MAX_CLIENTS = 256, /* beyond this the oldest is answered without waiting for its packet */
    MAX_PREAMBLES = 3  /* a PROXY header, and a request for each kind of encryption */
};

enum step {
    STEP_TAKEN,
    STEP_WAIT,
    STEP_REFUSE,
    STEP_CLOSE
};

#define PACKET_TIMEOUT_NS (5 * SECOND)

struct refused_client {
    struct stream stream;
    struct refusals *refusals;
    struct link link;
    struct timer timeout;
    uint32_t preambles;
    bool may_use_tls;
    bool shaking_hands;
};

void refusals_init(struct refusals *refusals, struct process *process, accepted_cancel_handler *cancel,
                   void *context)
{
    *refusals = (struct refusals){.process = process, .cancel = cancel, .context = context};
    list_init(&refusals->clients);
    list_init(&refusals->tls_contexts);
}

static void close_client(struct refused_client *client)
{
    stream_close(&client->stream);
    timer_stop(&client->refusals->process->loop, &client->timeout);
    list_remove(&client->link);
    client->refusals->count--;
    free(client);
}

static void refuse(struct refused_client *client)
{
    static const char hint[] =
        "pgherd is at listen.max_clients, or every worker is at workers.clients_per_worker. "
        "Raise the limit, or set listen.when_full = \"wait\".";
    LOG_WARNING("refused a client with 53300: %s", hint);
    client->refusals->process->slot->accept.refused++;
    if (!client->shaking_hands) {
        report_write(&client->stream.out, "FATAL", "53300", hint, "sorry, too many clients already");
        stream_flush(&client->stream);
    }
    close_client(client);
}

static enum step serve_cancel(struct refused_client *client, struct bytes body)
{
    struct reader reader = reader_of(body);
    struct herd_cancel cancel = {.pid = read_u32(&reader)};
    struct bytes key = read_rest(&reader);
    if (key.size > 0 && key.size <= sizeof cancel.key) {
        cancel.key_size = (uint32_t)key.size;
        memcpy(cancel.key, key.data, key.size);
        client->refusals->cancel(client->refusals->context, &cancel);
    }
    return STEP_CLOSE;
}

static SSL_CTX *tls_offer(struct refused_client *client)
{
    const struct herd_settings *settings = client->refusals->process->settings;
    if (!client->may_use_tls || !stream_is_plain(&client->stream) ||
        settings->login.tls_mode == HERD_TLS_DISABLE)
        return NULL;
    return tls_context_for(&client->refusals->tls_contexts, settings, &settings->login.tls,
                           TLS_TOWARD_CLIENTS);
}

static enum step begin_tls(struct refused_client *client, SSL_CTX *context)
{
    client->shaking_hands = context != NULL && tls_accept(&client->stream, context);
    return client->shaking_hands ? STEP_TAKEN : STEP_CLOSE;
}

static enum step shake_hands(struct refused_client *client)
{
    const char *cause = NULL;
    enum tls_progress progress = tls_handshake(&client->stream, &cause);
    if (progress == TLS_PENDING)
        return STEP_WAIT;
    client->shaking_hands = false;
    return progress == TLS_ESTABLISHED ? STEP_TAKEN : STEP_CLOSE;
}

static enum step answer_request(struct refused_client *client, const struct packet *request)
{
    SSL_CTX *context = request->code == SSL_REQUEST_CODE ? tls_offer(client) : NULL;
    buffer_consume(&client->stream.in, request->size);
    buffer_append(&client->stream.out, context != NULL ? "S" : "N", 1);
    stream_flush(&client->stream);
    return context != NULL ? begin_tls(client, context) : STEP_TAKEN;
}

static enum step take_step(struct refused_client *client)
{
    if (client->shaking_hands)
        return shake_hands(client);
    struct bytes input = buffer_bytes(&client->stream.in);
    if (input.data == NULL)
        return STEP_WAIT;
    if (client->preambles > MAX_PREAMBLES)
        return STEP_REFUSE;

    struct packet packet;
    enum packet_status status = packet_peek(input, &packet);
    if (status == PACKET_INCOMPLETE)
        return STEP_WAIT;
    client->preambles++;
    if (status == PACKET_WHOLE && packet.code == CANCEL_REQUEST_CODE)
        return serve_cancel(client, packet.body);
    if (status == PACKET_WHOLE)
        return packet.code == SSL_REQUEST_CODE || packet.code == GSS_REQUEST_CODE
                   ? answer_request(client, &packet)
                   : STEP_REFUSE;

    struct reader reader = reader_of(input);
    if (read_u8(&reader) == TLS_HANDSHAKE_RECORD)
        return begin_tls(client, tls_offer(client));
    /* Whoever sends a PROXY header, no harm comes of passing over it. */
    size_t size = 0;
    enum proxy_status header = proxy_parse(input, &size, &(struct herd_peer){0});
    if (header == PROXY_INCOMPLETE) {
        client->preambles--;
        return STEP_WAIT;
    }
    if (header == PROXY_WHOLE)
        buffer_consume(&client->stream.in, size);
    return header == PROXY_WHOLE ? STEP_TAKEN : STEP_REFUSE;
}

static void on_client(struct stream *stream)
{
    struct refused_client *client = CONTAINER_OF(stream, struct refused_client, stream);
    enum step step = take_step(client);
    while (step == STEP_TAKEN ||
           (step == STEP_WAIT && !client->shaking_hands && stream_fill(stream, BUFFER_SMALL)))
        step = take_step(client);
    if (step == STEP_REFUSE)
        refuse(client);
    else if (step == STEP_CLOSE || stream->ended || stream->broken)
        close_client(client);
}

static void on_timeout(struct timer *timer)
{
    refuse(CONTAINER_OF(timer, struct refused_client, timeout));
}

static struct refused_client *oldest_client(struct refusals *refusals)
{
    return CONTAINER_OF(refusals->clients.next, struct refused_client, link);
}

void refusals_add(struct refusals *refusals, int fd, const struct herd_peer *peer)
{
    struct loop *loop = &refusals->process->loop;
    if (refusals->count >= MAX_CLIENTS)
        refuse(oldest_client(refusals));
    struct refused_client *client = memory_zeroed(sizeof *client);
    if (!stream_open(&client->stream, loop, fd, on_client)) {
        free(client);
        return;
    }
    client->refusals = refusals;
    client->may_use_tls = peer->family != AF_UNIX;
    client->timeout.expired = on_timeout;
    timer_start(loop, &client->timeout, loop->now_ns + PACKET_TIMEOUT_NS);
    list_append(&refusals->clients, &client->link);
    refusals->count++;
}

void refusals_configure(struct refusals *refusals)
{
    tls_contexts_prune(&refusals->tls_contexts, refusals->process->settings);
}

void refusals_close(struct refusals *refusals)
{
    LIST_EACH (link, &refusals->clients)
        close_client(CONTAINER_OF(link, struct refused_client, link));
}
