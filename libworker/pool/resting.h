/* Held servers whose clients are between transactions, and do not need them. A client that goes on finds its
 * server as it left it, at no cost; when another needs one, their holders are woken to let go. */
#pragma once
#include "pool/server.h"

/* `keep` counts only with REST_KEPT. */
void resting_set(struct server *server, enum server_rest rest, enum keep_reason keep);

/* Wake the holders of those that are needed. Safe to call after any change. */
void resting_review(struct pool *pool);
