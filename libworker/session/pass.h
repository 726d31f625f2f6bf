/* One pass over a server's input, which forwards runs of messages without copying each. */
#pragma once
#include "session/exchange.h"

/* The first `run` bytes of `in` go to the client as they are, in one piece. */
struct pass {
    struct exchange *exchange;
    struct buffer *in;
    size_t run;
};

/* What becomes of a message. */
enum fate {
    FORWARD,
    DROP,
    UNEXPECTED
};

static inline bool pass_has_listener(const struct exchange *exchange)
{
    return exchange->client != NULL && !exchange->muted;
}

static inline void pass_send_run(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    if (pass->run > 0 && pass_has_listener(exchange)) {
        stream_write(&exchange->client->stream, (struct bytes){buffer_data(pass->in), pass->run});
        exchange->server->pool->entry->counters.bytes_to_clients += pass->run;
    }
    buffer_consume(pass->in, pass->run);
    pass->run = 0;
}

/* Where to write a message that is made up, after all that has been forwarded. */
static inline struct buffer *pass_client_out(struct pass *pass)
{
    pass_send_run(pass);
    return &pass->exchange->client->stream.out;
}

static inline enum fate fate_of(const struct reply *reply)
{
    return reply->audience == TO_CLIENT ? FORWARD : DROP;
}
