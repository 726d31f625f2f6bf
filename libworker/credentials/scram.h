/* A SCRAM-SHA-256 exchange, from either side. No I/O. */
#pragma once
#include "pgherd/records_login.h"
#include "protocol/sasl.h"

/* Zero it to begin. */
struct scram {
    struct buffer transcript; /* what both sides sign */
    uint32_t nonce_offset;    /* in the transcript */
    uint32_t nonce_size;
    char binding; /* as in struct client_first */
    uint8_t server_signature[HERD_DIGEST_SIZE];
};

enum scram_verdict {
    SCRAM_PROVED,
    SCRAM_WRONG_PASSWORD,
    SCRAM_WRONG_CHANNEL,
    SCRAM_MALFORMED
};

void scram_release(struct scram *scram);

/* Toward a client. `channel` is the hash of the server's certificate. Replies are appended to `out`.
 * A client that is proved has revealed `client_key`. */
void scram_challenge(struct scram *scram, const struct client_first *first, const struct herd_salt *salt,
                     struct buffer *out);
enum scram_verdict scram_check_proof(struct scram *scram, struct bytes message, struct bytes channel,
                                     const struct herd_secret *secret, uint8_t client_key[HERD_DIGEST_SIZE]);
void scram_sign(const struct scram *scram, struct buffer *out);

/* Toward a server. */
void scram_write_client_first(struct scram *scram, char binding, struct buffer *out);
MUST_CHECK bool scram_read_challenge(const struct scram *scram, struct bytes message, struct herd_salt *salt);
void scram_derive_keys(struct bytes password, const struct herd_salt *salt, struct herd_keys *keys);
void scram_prove(struct scram *scram, struct bytes challenge, struct bytes channel,
                 const struct herd_keys *keys, struct buffer *out);
MUST_CHECK bool scram_check_signature(const struct scram *scram, struct bytes message);
