/* What workers and the supervisor say to each other about secrets. A question's body begins with a ticket,
 * which its answer repeats. Every question is answered. */
#pragma once
#include "pgherd/records.h"
#include "pgherd/settings_login.h"

enum herd_login_record {
    /* From workers. */
    HERD_LOGIN_ASK_ROLE = 0x401,          /* herd_role_question. Answered by ROLE. */
    HERD_LOGIN_ASK_KEYS = 0x402,          /* herd_keys, without keys. Answered by KEYS. */
    HERD_LOGIN_ASK_PREPARED = 0x403,      /* herd_token; tail: a password. Answered by PASSWORD. */
    HERD_LOGIN_ASK_PASSWORD = 0x404,      /* herd_password_question. Answered by PASSWORD. */
    HERD_LOGIN_KEYS_PROVED = 0x405,       /* herd_keys; tail: a password that the server accepted, if any */
    HERD_LOGIN_PASSWORD_ACCEPTED = 0x406, /* herd_accepted_password */
    HERD_LOGIN_KEYS_OFFERED = 0x407,      /* as KEYS_PROVED, but a while ago: they replace no others */
    /* Each of these three is a herd_login_question, and is answered by DECISION. */
    HERD_LOGIN_ASK_RULE = 0x408,    /* the first that matches, from `rule_index` on */
    HERD_LOGIN_ASK_MAPPING = 0x409, /* tail: the name of a certificate or system user */
    HERD_LOGIN_ASK_CHECK = 0x40a,   /* tail: a password, or the body of the client's message */

    /* From the supervisor. */
    HERD_LOGIN_ROLE = 0x481,        /* herd_role */
    HERD_LOGIN_KEYS = 0x482,        /* herd_keys; tail as in KEYS_PROVED */
    HERD_LOGIN_PASSWORD = 0x483,    /* herd_token; tail: the password after SASLprep, or the server's */
    HERD_LOGIN_GUESS_TABLE = 0x484, /* unasked; fd: shared memory for HERD_GUESS_ENTRIES words */
    HERD_LOGIN_DECISION = 0x485     /* herd_decision; tail: a message for the client */
};

enum {
    HERD_GUESS_ENTRIES = 32768,
    HERD_CAUSE_SIZE = 320
};

struct herd_login_question {
    uint64_t ticket;
    uint64_t rules_id;
    uint64_t exchange_id; /* random; the same for all the messages of one client */
    uint32_t rule_index;
    uint32_t connection; /* HERD_RULE_UNIX, HERD_RULE_PLAIN_TCP or HERD_RULE_TLS */
    uint32_t physical_replication;
    uint32_t continues; /* it is not the client's first message */
    struct herd_peer peer;
    struct herd_login_names names;
};

struct herd_chosen_rule {
    uint32_t index;
    uint32_t flags;      /* enum herd_rule_flag */
    uint32_t method;     /* enum herd_auth_method */
    uint32_t names_user; /* by its very name, and not by a keyword, pattern or group */
};

enum herd_decision_kind {
    HERD_DECISION_UNAVAILABLE,
    HERD_DECISION_REFUSED,
    HERD_DECISION_CONTINUE, /* the client has more to send */
    HERD_DECISION_ACCEPTED
};

struct herd_decision {
    uint64_t ticket;
    uint32_t kind;                /* enum herd_decision_kind */
    struct herd_chosen_rule rule; /* for ASK_RULE */
    char cause[HERD_CAUSE_SIZE];  /* of a refusal, for the log */
};

struct herd_role_question {
    uint64_t ticket;
    struct herd_login_names names;
    uint32_t passthrough; /* only a password that the server has lately accepted is wanted */
    uint32_t needs_no_secret;
    uint64_t since_ns; /* the catalog must have been read no earlier; 0: within auth.cache_ttl */
};

enum herd_role_status {
    HERD_ROLE_UNAVAILABLE, /* the server could not be asked */
    HERD_ROLE_HIDDEN,      /* the server does not show its secrets */
    HERD_ROLE_UNKNOWN,
    HERD_ROLE_FOUND
};

/* While the server or the supervisor cannot be asked, what they last said is good for this much longer. */
enum {
    HERD_ROLE_GRACE_SECONDS = 60
};

struct herd_role {
    uint64_t ticket;
    uint64_t expires_ns;
    uint32_t status; /* enum herd_role_status */
    uint8_t can_log_in;
    uint8_t can_connect;
    uint8_t privileged;        /* a superuser or a replication role */
    struct herd_secret secret; /* none if its password has expired */
    uint8_t password_digest[HERD_DIGEST_SIZE];
    uint64_t read_ns; /* when the catalog was read; if 0, nothing is known of the role or the database */
    uint8_t has_expired;
    uint8_t was_dropped;  /* it is unknown, but has been seen on that server */
    uint8_t role_is_full; /* its connection limit is 0; likewise the database's */
    uint8_t lacks_database;
    uint8_t database_is_invalid;
    uint8_t database_is_closed;
    uint8_t database_is_full;
};

struct herd_password_question {
    uint64_t ticket;
    uint64_t backend_id;
    char user[HERD_NAME_SIZE];
    uint32_t refused; /* the last one was, so get another */
};

struct herd_accepted_password {
    struct herd_login_names names;
    uint64_t expires_ns;
    uint8_t password_digest[HERD_DIGEST_SIZE];
};

/* What answers a server's challenge without the password. */
struct herd_keys {
    uint64_t ticket;
    uint64_t realm;
    char user[HERD_NAME_SIZE];
    uint8_t has_scram;
    uint8_t has_md5;
    struct herd_salt salt;
    uint8_t client_key[HERD_DIGEST_SIZE];
    uint8_t server_key[HERD_DIGEST_SIZE];
    uint8_t md5[HERD_MD5_DIGITS];
};
