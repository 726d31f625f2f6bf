/* Taking a client to a standby for a transaction that only reads, and back. READS.md describes the whole. */
#pragma once
#include "relay/assignment.h"

static inline bool routing_applies(const struct client *client)
{
    return client->pool->rules.settings.reads != HERD_READS_PRIMARY || client->pending->route.is_judged ||
           (client->assignment != NULL && client->assignment->is_for_reads);
}

/* Whether more of the client's batch must come first. asyncpg, for one, sends Bind and Execute apart. */
bool routing_needs_input(const struct client *client);

/* Before a message that needs a server is taken. Returns false if it has to wait. */
MUST_CHECK bool routing_choose(struct client *client, char type);

/* Have it on the primary until then, as soon as it can be. A read that has shown nothing yet begins again. */
void routing_bring_back(struct client *client, uint64_t until_ns);

/* The pooler is about to refuse the pending message. Returns false if that has been called off, or the client
 * has been closed. */
MUST_CHECK bool routing_admits_refusal(struct client *client);

/* A server has completed something of a client's. Call it before the client is told. */
void routing_note_answer(struct assignment *assignment);
