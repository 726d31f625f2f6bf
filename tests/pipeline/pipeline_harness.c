/* Flat entry points to the pipeline, for Python. Each entry's tag is its number. */
#include "pipeline/pipeline.h"

static struct pipeline pipeline;
static struct buffer out;
static uint64_t prepared;
int outcomes[256]; /* enum outcome, plus one; times ten for each further report */

static void on_end(struct pipeline *owner, const struct entry *entry, enum outcome outcome)
{
    (void)owner;
    outcomes[entry->tag] = outcomes[entry->tag] * 10 + (int)outcome + 1;
}

void begin(void)
{
    pipeline_end(&pipeline);
    buffer_release(&out);
    pipeline_begin(&pipeline, &out, &prepared);
    memset(outcomes, 0, sizeof outcomes);
}

void expect(char request, int audience, uint32_t tag)
{
    static const struct reply_handler RECORDING = {.end = on_end};
    if (request == 'S')
        pipeline_sync(&pipeline, (enum audience)audience);
    else if (request == 'c')
        pipeline_end_copy(&pipeline);
    else
        pipeline_expect(&pipeline, (struct entry){.request = request,
                                                  .audience = (uint8_t)audience,
                                                  .tag = tag,
                                                  .handler = &RECORDING});
}

int receive(char type, const char *body, size_t size)
{
    struct frame frame = {.type = type, .body_size = (uint32_t)size, .body = {(const uint8_t *)body, size}};
    return (int)pipeline_receive(&pipeline, &frame);
}

/* Whether it has written more than a Sync since the last call. */
bool take_fence(void)
{
    bool is_fenced = buffer_size(&out) > FRAME_HEADER_SIZE;
    buffer_release(&out);
    return is_fenced;
}

bool is_at_rest(void)
{
    return pipeline_is_at_rest(&pipeline) && pipeline.for_client == 0 && pipeline.client_batches == 0;
}
