/* TLS as a stream's transport. */
#pragma once
#include "io/stream.h"
#include "tls/context.h"

enum {
    TLS_HANDSHAKE_RECORD = 0x16 /* the first byte from a client that begins with TLS */
};

/* Switch a plain stream, with nothing in `out`, to TLS. Whatever is in `in` is taken as the start of the
 * handshake, so nothing that came in plain can pass for protected input. */
MUST_CHECK bool tls_accept(struct stream *stream, SSL_CTX *context);
MUST_CHECK bool tls_connect(struct stream *stream, SSL_CTX *context, const char *host);

enum tls_progress {
    TLS_PENDING,
    TLS_ESTABLISHED,
    TLS_FAILED
};

/* Call whenever the stream is ready. Sets `cause` on failure. */
enum tls_progress tls_handshake(struct stream *stream, const char **cause);

/* What OpenSSL said when it ended the input; NULL if the stream is plain or was simply closed. */
const char *tls_failure(const struct stream *stream);

/* Whether both sides named PostgreSQL's protocol by ALPN. */
bool tls_agreed_on_protocol(const struct stream *stream);

/* These are false for a plain stream. */
bool tls_peer_is_verified(const struct stream *stream);
bool tls_peer_is_host(const struct stream *stream, const char *host);

enum tls_name {
    TLS_COMMON_NAME,
    TLS_SUBJECT /* as in RFC 2253 */
};

/* Append a name of a verified peer. False if it has none, or one with a NUL in it. */
MUST_CHECK bool tls_peer_name(const struct stream *stream, enum tls_name which, struct buffer *name);

/* The hash of the server's certificate, for channel binding (RFC 5929), valid while the stream is open.
 * Empty if the stream is plain, or the certificate's signature names no hash. */
struct bytes tls_channel(struct stream *stream);
