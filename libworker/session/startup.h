/* Finding out what a server makes of a set of start-up settings. */
#pragma once
#include "session/session.h"

/* From "name\0value\0" as a client has sent them. */
struct parameters *startup_settings_from(struct bytes pairs);

/* Whether some can only be given at a login, so that the client needs a server process of its own. */
bool startup_needs_login(const struct parameters *settings);

/* With nothing outstanding. Returns true once the client's settings are in the server's spelling, and its
 * `defaults` are known. */
MUST_CHECK bool startup_try_settings(struct session *session);

/* Give a client whose `startup` and `defaults` are known the marks that follow from them. */
void startup_derive_marks(struct client_session *client);
