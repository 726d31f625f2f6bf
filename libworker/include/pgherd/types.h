/* Small types that the other shared headers build on.
 *
 * cffi reads the headers of this directory with their preprocessor lines removed, so constants are enums.
 * Every `_ns` instant is on CLOCK_MONOTONIC, and 0 means "never" or "none". */
#pragma once
#include <stdint.h>

enum {
    HERD_NAME_SIZE = 64, /* PostgreSQL's NAMEDATALEN: 63 bytes and a terminator */
    HERD_CANCEL_KEY_MAX = 256
};

/* The offset of a terminated string in a settings snapshot; 0 is the empty string. */
typedef uint32_t herd_text;

/* An array in a settings snapshot, aligned to 8 bytes. */
struct herd_list {
    uint32_t offset;
    uint32_t count;
};

/* A `struct sockaddr` of any family. */
struct herd_address {
    uint64_t size;
    uint8_t bytes[112];
};

/* Where a client connects from. */
struct herd_peer {
    uint16_t family; /* AF_INET, AF_INET6 or AF_UNIX */
    uint16_t port;   /* in host order */
    uint8_t address[16];
};

/* What makes two server connections interchangeable. Names are padded with zeros, so keys compare as bytes.
 */
struct herd_pool_key {
    uint64_t backend_id;
    char database[HERD_NAME_SIZE]; /* as clients name it */
    char dbname[HERD_NAME_SIZE];   /* as the server names it */
    char user[HERD_NAME_SIZE];
};

enum herd_log_level {
    HERD_LOG_DEBUG = 10,
    HERD_LOG_INFO = 20,
    HERD_LOG_WARNING = 30,
    HERD_LOG_ERROR = 40
};

/* Why a client in transaction mode keeps its server; a set of bits. */
enum herd_pin {
    HERD_PIN_LISTEN = 1,
    HERD_PIN_TEMPORARY = 2,
    HERD_PIN_ADVISORY_LOCK = 4,
    HERD_PIN_HELD_CURSOR = 8,
    HERD_PIN_SQL_PREPARE = 16,
    HERD_PIN_SETTINGS = 32, /* under pool.session_state = "pin" */
    HERD_PIN_UNKNOWN = 64 /* a setting's name could not be read, or a probe failed; lasts until DISCARD ALL */
};
