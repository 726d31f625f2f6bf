/* Making RESET give a client's start-up values, of which a pooled connection knows nothing. A RESET that is a
 * statement of its own is followed by a SET. After one that is hidden in a call or in a body of code, the
 * server is asked what has been reset, as soon as that statement has ended. */
#pragma once
#include "session/session.h"

/* Whether the effects include a RESET that matters to this client. */
bool resets_matter(const struct session *session, struct effects effects);

typedef void resets_handler(void *context, struct bytes sql);

/* Gives the statements that must follow one with these effects. */
void resets_follow(const struct session *session, struct effects effects, resets_handler *handler,
                   void *context);

/* A statement is being sent. `is_followed` says that its own RESETs are. */
void resets_note(struct session *session, const struct request *request, bool is_followed);

/* A Bind of such a statement is being sent, or of any other if `statement` is NULL. */
void resets_note_bind(struct session *session, struct statement *statement, const char *portal);

/* An Execute has been sent. */
void resets_follow_execute(struct session *session, const char *portal);

void resets_take_discard(struct session *session);

/* Whether the client's ReadyForQuery must wait for resets_advance(). */
static inline bool resets_are_due(const struct session *session)
{
    const struct resets *resets = &session->resets;
    return resets->has_discarded ||
           (resets->is_provisional && pipeline_is_between_transactions(&session->pipeline)) ||
           (resets->is_hidden && session->pipeline.status != 'E' &&
            (!session->pipeline.batch_open || resets->has_run));
}

/* With nothing outstanding. Returns true once there is nothing to wait for. */
MUST_CHECK bool resets_advance(struct session *session);

void resets_release(struct session *session);
