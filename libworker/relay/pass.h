/* One pass over a server's input, which forwards runs of messages without copying each. */
#pragma once
#include "relay/assignment.h"

/* The first `run` bytes of `in` go to the client as they are, in one piece. */
struct pass {
    struct assignment *assignment;
    struct buffer *in;
    size_t run;
};

static inline bool pass_has_recipient(const struct assignment *assignment)
{
    return assignment->client != NULL && !assignment->muted && assignment->client->reads.hidden_batches == 0;
}

static inline void pass_send_run(struct pass *pass)
{
    struct assignment *assignment = pass->assignment;
    if (pass->run > 0 && pass_has_recipient(assignment)) {
        if (assignment->rerun.holds)
            buffer_append(&assignment->rerun.held, buffer_data(pass->in), pass->run);
        else
            stream_write(&assignment->client->stream, (struct bytes){buffer_data(pass->in), pass->run});
        assignment->server->pool->entry->counters.bytes_to_clients += pass->run;
    }
    buffer_consume(pass->in, pass->run);
    pass->run = 0;
}

/* Where to write a message that is made up, after all that has been forwarded. */
static inline struct buffer *pass_client_out(struct pass *pass)
{
    pass_send_run(pass);
    struct assignment *assignment = pass->assignment;
    return assignment->rerun.holds ? &assignment->rerun.held : &assignment->client->stream.out;
}
