/* The first packets of a connection, which have no type byte. */
#pragma once
#include "base/buffer.h"

enum {
    STARTUP_MAX_SIZE = 10000, /* as in PostgreSQL */
    PROTOCOL_3_0 = 3 << 16,
    CANCEL_REQUEST_CODE = 1234 << 16 | 5678,
    SSL_REQUEST_CODE = 1234 << 16 | 5679,
    GSS_REQUEST_CODE = 1234 << 16 | 5680
};

/* The codes of an Authentication message. */
enum {
    AUTHENTICATION_OK = 0,
    AUTHENTICATION_PASSWORD = 3,
    AUTHENTICATION_MD5 = 5,
    AUTHENTICATION_GSS = 7,
    AUTHENTICATION_GSS_CONTINUE = 8,
    AUTHENTICATION_SASL = 10,
    AUTHENTICATION_SASL_CONTINUE = 11,
    AUTHENTICATION_SASL_FINAL = 12
};

enum packet_status {
    PACKET_INCOMPLETE,
    PACKET_WHOLE,
    PACKET_INVALID /* its length is impossible, or over the limit */
};

struct packet {
    size_t size;   /* on the wire */
    uint32_t code; /* a request, or a protocol version */
    struct bytes body;
};

enum packet_status packet_peek(struct bytes input, struct packet *packet);

enum replication {
    REPLICATION_NONE,
    REPLICATION_LOGICAL,
    REPLICATION_PHYSICAL
};

/* Its strings point into the packet, or into `settings`. */
struct startup {
    const char *user;
    const char *database;
    enum replication replication;
    uint32_t unknown_count;
    struct buffer unknown;  /* the names of protocol options, none of which we know, as "name\0" */
    struct buffer settings; /* as "name\0value\0", in the order that PostgreSQL applies them */
    const char *sqlstate;   /* these two are set on failure */
    char complaint[160];
};

/* Parse the body of a StartupMessage. Call startup_release() whatever it returns. */
bool startup_parse(struct bytes body, struct startup *startup);
void startup_release(struct startup *startup);

/* Whether a start-up parameter says whom and what a connection is for, and so is no setting. */
bool startup_name_is_identity(const char *name);
