#include "accept/refusal.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "io/stream.h"
#include "wire/reader.h"
#include "wire/report.h"

enum {
    MAX_CLIENTS = 256, /* beyond this the oldest is answered without waiting for its packet */
    MAX_PACKET_SIZE = 10000,
    MAX_ENCRYPTION_REQUESTS = 2,
    PACKET_HEADER_SIZE = 8,
    CODE_CANCEL = 80877102,
    CODE_SSL = 80877103,
    CODE_GSS = 80877104
};

#define PACKET_TIMEOUT_NS (5 * SECOND)

struct refused_client {
    struct stream stream;
    struct refusals *refusals;
    struct link link;
    struct timer timeout;
    uint32_t encryption_requests;
};

void refusals_init(struct refusals *refusals, struct process *process, watchdog_cancel_handler *cancel,
                   void *context)
{
    *refusals = (struct refusals){.process = process, .cancel = cancel, .context = context};
    list_init(&refusals->clients);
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
    report_write(&client->stream.out, "FATAL", "53300", hint, "sorry, too many clients already");
    stream_flush(&client->stream);
    close_client(client);
}

static void serve_cancel(struct refused_client *client, struct bytes body)
{
    struct refusals *refusals = client->refusals;
    struct reader reader = reader_of(body);
    struct herd_cancel cancel = {.pid = read_u32(&reader)};
    struct bytes key = read_rest(&reader);
    bool valid = key.size > 0 && key.size <= sizeof cancel.key;
    if (valid) {
        cancel.key_size = (uint32_t)key.size;
        memcpy(cancel.key, key.data, key.size);
    }
    close_client(client);
    if (valid)
        refusals->cancel(refusals->context, &cancel);
}

/* Returns false once the client has been closed. */
static bool answer_packets(struct refused_client *client)
{
    struct stream *stream = &client->stream;
    while (buffer_size(&stream->in) >= PACKET_HEADER_SIZE) {
        struct reader reader = reader_of(buffer_bytes(&stream->in));
        uint32_t size = read_u32(&reader);
        uint32_t code = read_u32(&reader);
        if (size < PACKET_HEADER_SIZE || size > MAX_PACKET_SIZE) {
            refuse(client);
            return false;
        }
        struct bytes body = read_bytes(&reader, size - PACKET_HEADER_SIZE);
        if (reader.failed)
            break;
        if (code == CODE_CANCEL) {
            serve_cancel(client, body);
            return false;
        }
        if ((code != CODE_SSL && code != CODE_GSS) ||
            ++client->encryption_requests > MAX_ENCRYPTION_REQUESTS) {
            refuse(client);
            return false;
        }
        buffer_consume(&stream->in, size);
        buffer_append(&stream->out, "N", 1);
        stream_flush(stream);
    }
    return true;
}

static void on_client(struct stream *stream)
{
    struct refused_client *client = CONTAINER_OF(stream, struct refused_client, stream);
    while (stream->readable && stream_fill(stream, MAX_PACKET_SIZE)) {
        if (!answer_packets(client))
            return;
    }
    if (stream->ended || stream->broken)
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

void refusals_add(struct refusals *refusals, int fd)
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
    client->timeout.expired = on_timeout;
    timer_start(loop, &client->timeout, loop->now_ns + PACKET_TIMEOUT_NS);
    list_append(&refusals->clients, &client->link);
    refusals->count++;
}

void refusals_close(struct refusals *refusals)
{
    LIST_EACH (link, &refusals->clients)
        close_client(CONTAINER_OF(link, struct refused_client, link));
}
