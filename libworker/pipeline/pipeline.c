/* A server ignores a Sync that it reads during COPY IN, and libpq always sends one. If the COPY fails, there
 * is no telling which of them it had read. So they are counted as stray, and a Close is sent as a fence:
 * every ReadyForQuery ahead of its reply is the client's. */
#include "pipeline/pipeline.h"

#include <stdlib.h>

#include "protocol/writer.h"

enum {
    USUAL_CAPACITY = 64
};

static uint64_t last_batch;

static struct entry *entry_at(const struct pipeline *pipeline, uint32_t index)
{
    return &pipeline->ring[(pipeline->first + index) & (pipeline->capacity - 1)];
}

static bool ends_batch(const struct entry *entry)
{
    return entry->request == 'S' || entry->request == 'Q' || entry->request == 'F';
}

static void count_entry(struct pipeline *pipeline, const struct entry *entry, uint32_t change)
{
    pipeline->count += change;
    pipeline->tallies[entry->handler != NULL ? entry->handler->tally : 0] += change;
    if (entry->request == 'c')
        pipeline->copy_ends += change;
    if (entry->audience == TO_CLIENT) {
        pipeline->for_client += change;
        pipeline->client_batches += ends_batch(entry) ? change : 0;
    }
}

static void push(struct pipeline *pipeline, struct entry entry)
{
    if (pipeline->count == pipeline->capacity) {
        uint32_t capacity = pipeline->capacity == 0 ? USUAL_CAPACITY : pipeline->capacity * 2;
        struct entry *ring = memory_resize(NULL, capacity * sizeof *ring);
        for (uint32_t i = 0; i < pipeline->count; i++)
            ring[i] = *entry_at(pipeline, i);
        free(pipeline->ring);
        pipeline->ring = ring;
        pipeline->capacity = capacity;
        pipeline->first = 0;
    }
    entry.call = pipeline->call;
    *entry_at(pipeline, pipeline->count) = entry;
    count_entry(pipeline, &entry, 1);
}

static void tell_end(struct pipeline *pipeline, uint32_t index, enum outcome outcome)
{
    const struct entry *entry = entry_at(pipeline, index);
    if (entry->handler != NULL && entry->handler->end != NULL)
        entry->handler->end(pipeline, entry, outcome);
}

static void drop_first(struct pipeline *pipeline)
{
    count_entry(pipeline, entry_at(pipeline, 0), UINT32_MAX);
    pipeline->first = pipeline->count == 0 ? 0 : pipeline->first + 1;
}

/* Only for entries that have no handler. */
static void drop_second(struct pipeline *pipeline)
{
    struct entry first = *entry_at(pipeline, 0);
    *entry_at(pipeline, 0) = *entry_at(pipeline, 1);
    *entry_at(pipeline, 1) = first;
    drop_first(pipeline);
}

/* The first entry has had `outcome`, and the server skips the rest of the first `count`. */
static void end_entries(struct pipeline *pipeline, uint32_t count, enum outcome outcome)
{
    for (uint32_t i = count; i > 0; i--)
        tell_end(pipeline, i - 1, i == 1 ? outcome : SKIPPED);
    for (uint32_t i = 0; i < count; i++)
        drop_first(pipeline);
    pipeline->answered++;
    pipeline->query_replied = false;
    /* The end of a COPY that never began, or had failed, is ignored by the server. */
    while (pipeline->copy_ends > 0 && entry_at(pipeline, 0)->request == 'c')
        drop_first(pipeline);
}

static uint32_t find_sync(const struct pipeline *pipeline)
{
    uint32_t index = 0;
    while (index < pipeline->count && entry_at(pipeline, index)->request != 'S')
        index++;
    return index;
}

void pipeline_begin(struct pipeline *pipeline, struct buffer *out, uint64_t *prepared)
{
    *pipeline = (struct pipeline){.out = out,
                                  .ring = pipeline->ring,
                                  .capacity = pipeline->capacity,
                                  .batch = ++last_batch,
                                  .status = 'I'};
    pipeline->prepared = prepared;
}

void pipeline_end(struct pipeline *pipeline)
{
    end_entries(pipeline, pipeline->count, SKIPPED);
    buffer_release(&pipeline->error);
    if (pipeline->capacity > USUAL_CAPACITY) {
        free(pipeline->ring);
        pipeline->ring = NULL;
        pipeline->capacity = 0;
    }
}

void pipeline_expect(struct pipeline *pipeline, struct entry entry)
{
    push(pipeline, entry);
    pipeline->flushed = false;
    pipeline->fence_due = false;
    pipeline->batch_open = !ends_batch(&entry);
    if (ends_batch(&entry)) {
        pipeline->batch = ++last_batch;
        pipeline->skipping = false;
    }
}

static void write_fence(struct pipeline *pipeline)
{
    static const char portal[] = "Ppgherd_fence";
    write_header(pipeline->out, 'C', sizeof portal);
    write_text(pipeline->out, portal);
    write_header(pipeline->out, 'H', 0);
}

void pipeline_sync(struct pipeline *pipeline, enum audience audience)
{
    bool fenced = pipeline->fence_due && audience == TO_CLIENT;
    pipeline_expect(pipeline,
                    (struct entry){.request = 'S', .audience = (uint8_t)audience, .fenced = fenced});
    write_header(pipeline->out, 'S', 0);
    if (fenced)
        write_fence(pipeline);
}

void pipeline_end_copy(struct pipeline *pipeline)
{
    pipeline->fence_due = find_sync(pipeline) < pipeline->count;
    pipeline->flushed = false;
    push(pipeline, (struct entry){.request = 'c'});
}

bool pipeline_await(struct pipeline *pipeline)
{
    if (pipeline_is_empty(pipeline))
        return true;
    if (pipeline->batch_open && !pipeline->flushed)
        write_header(pipeline->out, 'H', 0);
    pipeline->flushed = true;
    return false;
}

bool pipeline_resolve_strays(struct pipeline *pipeline)
{
    if (pipeline->stray_syncs == 0 || pipeline->skipping)
        return false;
    push(pipeline, (struct entry){.request = 'C', .audience = INTERNAL, .fenced = true});
    write_fence(pipeline);
    return true;
}

void pipeline_disown(struct pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->count; i++)
        entry_at(pipeline, i)->audience = INTERNAL;
    pipeline->for_client = 0;
    pipeline->client_batches = 0;
}

bool pipeline_serves_client(const struct pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->count; i++) {
        if (entry_at(pipeline, i)->audience != INTERNAL)
            return true;
    }
    return false;
}

static enum fate fate_of(const struct entry *entry)
{
    return entry->audience == TO_CLIENT ? FORWARD : DROP;
}

static enum fate succeed(struct pipeline *pipeline)
{
    enum fate fate = fate_of(entry_at(pipeline, 0));
    end_entries(pipeline, 1, SUCCEEDED);
    return fate;
}

static enum fate hand_over(struct pipeline *pipeline, const struct frame *frame)
{
    const struct entry *entry = entry_at(pipeline, 0);
    if (entry->handler != NULL && entry->handler->take != NULL)
        entry->handler->take(pipeline, entry, frame);
    return fate_of(entry);
}

/* Returns how many Syncs were sent during the COPY, which a server that reads them ignores. */
static uint32_t end_copy_in(struct pipeline *pipeline)
{
    uint32_t syncs = 0;
    pipeline->copying_in = false;
    for (; pipeline->count > 1 && entry_at(pipeline, 1)->request == 'S'; syncs++)
        drop_second(pipeline);
    if (pipeline->count > 1 && entry_at(pipeline, 1)->request == 'c')
        drop_second(pipeline);
    if (pipeline->count == 1 && entry_at(pipeline, 0)->request == 'E')
        pipeline->batch_open = true;
    return syncs;
}

static enum fate take_error(struct pipeline *pipeline, const struct frame *frame)
{
    struct entry entry = *entry_at(pipeline, 0);
    if (entry.audience == INTERNAL && !pipeline_has_failed(pipeline)) {
        write_bytes(&pipeline->error, frame->body);
        write_u8(&pipeline->error, 0);
        pipeline->error_tag = entry.tag;
    }
    if (pipeline->copying_in)
        pipeline->stray_syncs += end_copy_in(pipeline);
    if (!ends_batch(&entry)) {
        uint32_t skipped = find_sync(pipeline);
        if (skipped == pipeline->count) {
            pipeline->skipping = true;
            pipeline->batch_open = true;
            pipeline->fence_due |= pipeline->stray_syncs > 0;
        }
        end_entries(pipeline, skipped, FAILED);
    }
    return entry.audience == INTERNAL ? DROP : FORWARD;
}

static enum fate take_ready(struct pipeline *pipeline, struct bytes body)
{
    const struct entry *entry = pipeline_first(pipeline);
    struct reader reader = reader_of(body);
    char status = (char)read_u8(&reader);
    bool is_owed = entry != NULL && ends_batch(entry) && (entry->request == 'S' || pipeline->query_replied);
    if (!reader_finished(&reader) || (status != 'I' && status != 'T' && status != 'E') ||
        (!is_owed && pipeline->stray_syncs == 0))
        return UNEXPECTED;
    pipeline->status = status;
    if (is_owed)
        return entry->fenced ? fate_of(entry) : succeed(pipeline);
    pipeline->stray_syncs--;
    pipeline->batch_open &= !pipeline->skipping;
    pipeline->skipping = false;
    return FORWARD;
}

static enum fate take_result(struct pipeline *pipeline, const struct frame *frame)
{
    char request = entry_at(pipeline, 0)->request;
    if (request != 'Q' && request != 'E')
        return UNEXPECTED;
    pipeline->copying_in |= frame->type == 'G';
    if (frame->type == 'C' && pipeline->copying_in)
        end_copy_in(pipeline);
    enum fate fate = hand_over(pipeline, frame);
    bool is_last = frame->type == 'C' || frame->type == 'I' || frame->type == 's';
    return is_last && request == 'E' ? succeed(pipeline) : fate;
}

static enum fate take_description(struct pipeline *pipeline, const struct frame *frame)
{
    const struct entry *entry = entry_at(pipeline, 0);
    if (entry->request != 'D')
        return entry->request == 'Q' && frame->type == 'T' ? fate_of(entry) : UNEXPECTED;
    enum fate fate = hand_over(pipeline, frame);
    return frame->type == 't' ? fate : succeed(pipeline);
}

static enum fate take_close(struct pipeline *pipeline)
{
    const struct entry *entry = entry_at(pipeline, 0);
    if (!entry->fenced)
        return entry->request == 'C' ? succeed(pipeline) : UNEXPECTED;
    pipeline->stray_syncs = 0;
    succeed(pipeline);
    return DROP;
}

enum fate pipeline_receive(struct pipeline *pipeline, const struct frame *frame)
{
    const struct entry *entry = pipeline_first(pipeline);
    if (frame->type == 'Z')
        return take_ready(pipeline, frame->body);
    if (frame->type == 'N')
        return entry != NULL ? hand_over(pipeline, frame) : FORWARD;
    if (entry == NULL)
        return UNEXPECTED;
    pipeline->query_replied = true;
    switch (frame->type) {
    case 'E':
        return take_error(pipeline, frame);
    case '1':
        return entry->request == 'P' ? succeed(pipeline) : UNEXPECTED;
    case '2':
        return entry->request == 'B' ? succeed(pipeline) : UNEXPECTED;
    case '3':
        return take_close(pipeline);
    case 't':
    case 'T':
    case 'n':
        return take_description(pipeline, frame);
    case 'V':
        return entry->request == 'F' ? fate_of(entry) : UNEXPECTED;
    case 'D':
    case 'C':
    case 'I':
    case 's':
    case 'G':
    case 'H':
    case 'd':
    case 'c':
        return take_result(pipeline, frame);
    default:
        return UNEXPECTED;
    }
}
