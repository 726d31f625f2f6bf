/* Prepared statements in session mode, where the server keeps them under the client's own names. */
#pragma once
#include "session/session.h"

/* A Parse is being sent; `statement` is NULL if it is too long to be read. It is kept only if something must
 * be done each time that it runs, or with `keeps_all`. */
void passthrough_parse(struct session *session, const char *name, struct statement *statement,
                       const struct request *request, bool keeps_all);

/* A Bind or a Describe of this statement is about to be sent. */
void passthrough_use(struct session *session, const char *name);
