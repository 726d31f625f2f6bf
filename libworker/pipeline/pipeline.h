/* What a server connection has been sent and still owes: one entry for each message that asks for a reply.
 * Only this module knows about Sync, skipping after an error, and COPY. It does no I/O. */
#pragma once
#include "base/memory.h"
#include "protocol/frame.h"

enum {
    PIPELINE_MAX = 8192, /* a client with this many replies outstanding waits for them before it sends more */
    PIPELINE_TALLIES = 4
};

enum audience {
    TO_CLIENT,
    HIDDEN,  /* sent on behalf of a client's message: only an error reaches the client */
    INTERNAL /* nothing does */
};

enum outcome {
    SUCCEEDED, /* a Query or FunctionCall always has, since its errors end nothing but itself */
    FAILED,
    SKIPPED /* after an earlier error, or for want of a server. Later entries hear of this first. */
};

/* What becomes of a server's message. */
enum fate {
    FORWARD,
    DROP,
    UNEXPECTED
};

struct pipeline;
struct entry;

/* Neither function may add entries, and either may be NULL. */
struct reply_handler {
    /* A row, a description, a command tag or a notice. Only its beginning, if it is very long. */
    void (*take)(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame);
    /* Called exactly once for each entry. */
    void (*end)(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome);
    uint8_t tally; /* under which number its outstanding entries are counted */
};

struct entry {
    char request;     /* the type of the message; 'c' stands for the end of COPY data, which gets no reply */
    uint8_t audience; /* enum audience */
    bool fenced;      /* any number of ReadyForQuery may come; it ends with the reply to the fence */
    uint32_t call;    /* the pipeline's, when it was queued */
    uint32_t tag;     /* this and the rest are the handler's */
    const struct reply_handler *handler;
    void *subject;
    uint64_t key[2];
};

struct pipeline {
    struct buffer *out;
    uint64_t *prepared; /* a bit for each internal query that the connection has */
    struct entry *ring;
    uint32_t capacity; /* a power of two */
    uint32_t first;
    uint32_t count;
    uint32_t for_client;
    uint32_t client_batches; /* the client's entries that end in a ReadyForQuery */
    uint32_t copy_ends;
    uint32_t tallies[PIPELINE_TALLIES];
    uint64_t answered; /* how many entries have ended at its front */

    /* As of what has been sent. */
    uint64_t batch;  /* a serial number, unique in the process, for the messages up to the next Sync */
    bool batch_open; /* an extended message lacks its Sync */
    bool flushed;    /* and the server has been told to answer all the same */
    bool fence_due;
    uint32_t call; /* the owner's number for the client's present statement */

    /* As of what has been received. */
    char status;
    bool skipping; /* the server drops everything up to a Sync that has not been sent yet */
    bool copying_in;
    bool query_replied; /* the first outstanding Query has had a reply, and so owns the next ReadyForQuery */
    uint32_t stray_syncs; /* sent during a COPY that failed, so they may or may not be answered */
    struct buffer error;  /* the body of the first for an internal entry, until its owner releases it */
    uint32_t error_tag;
};

/* The pipeline must be zeroed, or have been through pipeline_end(). */
void pipeline_begin(struct pipeline *pipeline, struct buffer *out, uint64_t *prepared);
void pipeline_end(struct pipeline *pipeline);

/* Queue the entry of a message that the caller then writes to `out`. */
void pipeline_expect(struct pipeline *pipeline, struct entry entry);

/* Queue and write a Sync. */
void pipeline_sync(struct pipeline *pipeline, enum audience audience);

/* A CopyDone or CopyFail is about to be written. */
void pipeline_end_copy(struct pipeline *pipeline);

/* Returns true if nothing is outstanding. Otherwise makes sure that the server answers. */
MUST_CHECK bool pipeline_await(struct pipeline *pipeline);

/* With nothing outstanding: returns true if it has had to ask whether stray Syncs are still to be answered.
 */
bool pipeline_resolve_strays(struct pipeline *pipeline);

/* Take in any message but a ParameterStatus, a notification or a FATAL error. */
enum fate pipeline_receive(struct pipeline *pipeline, const struct frame *frame);

/* Keep all that is outstanding from the client. */
void pipeline_disown(struct pipeline *pipeline);

/* Whether any entry is for a client's message, or for one sent on its behalf. */
bool pipeline_serves_client(const struct pipeline *pipeline);

static inline bool pipeline_is_empty(const struct pipeline *pipeline)
{
    return pipeline->count == 0;
}

/* NULL if there is none. */
static inline const struct entry *pipeline_first(const struct pipeline *pipeline)
{
    return pipeline->count > 0 ? &pipeline->ring[pipeline->first & (pipeline->capacity - 1)] : NULL;
}

/* As of the last ReadyForQuery: what is outstanding may begin one. */
static inline bool pipeline_is_between_transactions(const struct pipeline *pipeline)
{
    return pipeline->status == 'I' && !pipeline->batch_open;
}

static inline bool pipeline_is_at_rest(const struct pipeline *pipeline)
{
    return pipeline->count == 0 && pipeline_is_between_transactions(pipeline);
}

/* Whether the server is waiting for COPY data that the client has not finished sending. */
static inline bool pipeline_awaits_copy_data(const struct pipeline *pipeline)
{
    return pipeline->copying_in && pipeline->copy_ends == 0;
}

/* Whether a cancel could end one of the client's batches, and let a later one run. */
static inline bool pipeline_has_several_batches(const struct pipeline *pipeline)
{
    return pipeline->client_batches + pipeline->batch_open > 1;
}

static inline bool pipeline_has_failed(const struct pipeline *pipeline)
{
    return buffer_size(&pipeline->error) > 0;
}
