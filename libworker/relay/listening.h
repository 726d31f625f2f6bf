/* Moving a client's channels between its server and the notifier, without a gap or a duplicate.
 * notifier/README.md describes the whole. */
#pragma once
#include "relay/assignment.h"

/* The server has sent a notification. Returns false if it is the client's to have at once. */
MUST_CHECK bool listening_take_notification(struct assignment *assignment,
                                            const struct notification *notification);

/* A change of encoding is reported behind the notifications that are in the new one. So they are converted
 * only when a message of another type has come, or when they are needed. */
void listening_convert(struct assignment *assignment);

/* The server has reported a parameter. */
void listening_review_encoding(struct assignment *assignment);

/* Whether the client's ReadyForQuery, and its next message, wait for listening_advance(). */
static inline bool listening_is_behind(const struct assignment *assignment)
{
    const struct listening *listening = &assignment->listening;
    return listening->stage != LISTENING_AT_REST || listening->is_catch_up_due ||
           (assignment->session.channels.may_have_changed && assignment->client->listener != NULL);
}

/* A listener gets what was committed before its transaction, which may end its channels, ahead of the first
 * reply. Returns false if the message has to wait. */
MUST_CHECK bool listening_admit(struct assignment *assignment);

/* Between transactions, with nothing outstanding. Returns true if nothing is left to do. */
MUST_CHECK bool listening_advance(struct assignment *assignment);

/* Likewise, so that the server can go to another client. */
MUST_CHECK bool listening_settle(struct assignment *assignment);

/* The part of that which concerns the notifications that the client may have sent. */
MUST_CHECK bool listening_settle_sender(struct assignment *assignment);

static inline bool listening_is_settled(const struct assignment *assignment)
{
    const struct channels *channels = &assignment->session.channels;
    return !channels->are_on_server && !channels->may_have_changed && !channels->may_have_notified &&
           assignment->listening.stage == LISTENING_AT_REST;
}
