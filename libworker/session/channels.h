/* The channels that a client listens to, on its server. notifier/README.md describes the whole. */
#pragma once
#include "session/session.h"

void channels_note(struct session *session, const struct request *request);

/* A listener's batches go one at a time, since what it is to hear between two comes from the notifier. */
static inline bool channels_hold_batches(const struct session *session)
{
    return session->channels.may_have_changed || session->client->channels.size > 0;
}

/* Whether the server lacks channels that the client hears through the notifier; and giving them, in a replay.
 */
static inline bool channels_are_missing(const struct session *session)
{
    return session->client->channels.size > 0 && !session->channels.are_on_server;
}
void channels_give(struct session *session);

/* These begin work, between transactions. */

/* Fills in `listed`. */
void channels_list(struct session *session);

/* Have the server notify itself and the notifier. */
void channels_send_fence(struct session *session, const char *channel, uint64_t payload);

/* NULL for all. */
void channels_unlisten(struct session *session, const char *channel);
