/* A TLS session cannot leave its process, so its worker lends it by relaying it through a socket pair. */
#pragma once
#include "pool/server.h"

/* Send `record`, a RETURN, with the pair's other end. On failure the server is still idle, and the caller's.
 */
MUST_CHECK bool lending_start(struct server *server, struct record *record);

/* The keeper has granted the lease to this worker again. */
void lending_take_back(struct server *server, struct bytes session);

/* Ask for the lease to be ended, so that this worker can stop relaying. */
void lending_reclaim(struct server *server);

/* The connection's real socket. */
int lending_socket(const struct server *server);

/* Close both sockets. Does nothing for a server that is not lent. */
void lending_stop(struct server *server);
