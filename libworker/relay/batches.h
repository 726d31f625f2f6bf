/* Looking ahead at the batch of messages at the front of a client's input, to see whether it only reads. */
#pragma once
#include "relay/client.h"

struct batch_survey {
    unsigned reason; /* enum herd_primary_reason */
    uint64_t bits;   /* the effects of its statements' own text */
};

/* Whether all of it has come, so that the client expects no reply before its ReadyForQuery. */
bool batch_is_whole(const struct client *client);

/* Whether nothing that has come yet would run a statement or be answered, so that more can be waited for. */
bool batch_is_only_begun(const struct client *client);

/* Whether it begins by asking for a statement's description, which the client then waits for. */
bool batch_awaits_description(const struct client *client);

/* Of one that is whole. The `ignored` effects give no reason. */
struct batch_survey batch_survey(struct client *client, uint64_t ignored);
