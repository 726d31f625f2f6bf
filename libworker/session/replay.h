/* Giving a server a client's settings, and taking from it what the last client left.
 *
 * A replay is a transaction of its own, and the client's first batch can ride behind it with no Sync between
 * the two. If the replay fails the server skips that batch, which the relay then takes back. */
#pragma once
#include "session/session.h"

/* Between transactions, with nothing outstanding. Returns false if the client has to wait for it. `request`
 * is the message that is to follow, or NULL. */
MUST_CHECK bool replay_send(struct session *session, const struct request *request);

/* Likewise for settings that are not in the server's spelling, so that none may build on an earlier value. */
MUST_CHECK bool replay_send_afresh(struct session *session);

static inline bool replay_is_unconfirmed(const struct session *session)
{
    return session->pipeline.tallies[TALLY_REPLAY] > 0;
}

/* Whether a statement may run although the server lacks settings that none would take: it replaces them. */
bool replay_is_mended_by(const struct session *session, struct effects effects);

void replay_release(struct session *session);
