/* Making a server fit for others after its client has gone. */
#pragma once
#include "session/session.h"

enum cleanup_outcome {
    CLEANUP_CONTINUES,
    CLEANUP_DONE,
    CLEANUP_FAILED /* it must be closed */
};

/* `departed` is where the client's session is from now on. */
void cleanup_begin(struct session *session, struct client_session *departed, bool is_used);

/* With nothing outstanding. */
enum cleanup_outcome cleanup_advance(struct session *session);
