/* OpenSSL contexts, made from a snapshot's certificates when first needed and kept while it names them. */
#pragma once
#include <openssl/ssl.h>
#include <stdbool.h>

#include "base/list.h"
#include "pgherd/settings.h"

/* The ALPN name of the protocol, in its wire form. */
#define TLS_PROTOCOL_LIST "\012postgresql"

#define TLS_CLOSED "the connection was closed"

enum tls_role {
    TLS_TOWARD_CLIENTS,
    TLS_TOWARD_SERVERS
};

/* `contexts` is the list that keeps them. Returns NULL, having logged why, if OpenSSL rejects the material.
 */
SSL_CTX *tls_context_for(struct link *contexts, const struct herd_settings *settings,
                         const struct herd_tls_material *material, enum tls_role role);

/* Drop the contexts that `settings` no longer names. Their sessions live on. */
void tls_contexts_prune(struct link *contexts, const struct herd_settings *settings);

/* The cause of OpenSSL's latest failure, or TLS_CLOSED if it knows none. Empties its queue of errors. */
const char *tls_take_error(void);
