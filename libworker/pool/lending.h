/* Giving a connection to the keeper. A TLS session cannot leave its process, so its worker lends it by
 * relaying it through a socket pair. */
#pragma once
#include "pool/server.h"

/* Give an idle connection to the keeper, or close it if that cannot be done. The server may be freed. */
void lending_return(struct server *server);

/* The keeper has granted the lease to this worker again. Returns false if the server is to be closed. */
MUST_CHECK bool lending_take_back(struct server *server, struct bytes session);

/* A borrower that keeps using a relayed connection closes it, and so gets to open one of its own. */
void lending_count_transaction(struct server *server);

/* Ask for the lease to be ended, so that this worker can stop relaying. */
void lending_reclaim(struct server *server);

/* The connection's real socket. */
int lending_socket(const struct server *server);
