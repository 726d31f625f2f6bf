/* The four messages of SCRAM (RFC 5802), as PostgreSQL uses them. Results point into the message. */
#pragma once
#include "base/buffer.h"
#include "base/memory.h"
#include "pgherd/settings_login.h"

#define SCRAM_MECHANISM "SCRAM-SHA-256"
#define SCRAM_BOUND_MECHANISM "SCRAM-SHA-256-PLUS"
#define SCRAM_BOUND_HEADER "p=tls-server-end-point,,"

enum {
    SASL_MAX_SIZE = 2048
};

struct client_first {
    char binding;        /* 'n': it cannot bind; 'y': it thinks that we cannot; 'p': it does */
    struct bytes header; /* up to `bare` */
    struct bytes bare;
    struct bytes nonce;
};

struct server_first {
    struct bytes nonce;
    struct herd_salt salt;
};

struct client_final {
    struct bytes binding; /* in base64 */
    struct bytes nonce;
    struct bytes without_proof;
    uint8_t proof[HERD_DIGEST_SIZE];
};

MUST_CHECK bool sasl_parse_client_first(struct bytes message, struct client_first *first);
MUST_CHECK bool sasl_parse_server_first(struct bytes message, struct server_first *first);
MUST_CHECK bool sasl_parse_client_final(struct bytes message, struct client_final *final);
MUST_CHECK bool sasl_parse_server_final(struct bytes message, uint8_t signature[HERD_DIGEST_SIZE]);

void write_base64(struct buffer *out, struct bytes bytes);
