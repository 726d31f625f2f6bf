/* The parts of a settings snapshot that say how clients log in to pgherd, and pgherd to servers. */
#pragma once
#include "pgherd/types.h"

enum {
    HERD_DIGEST_SIZE = 32, /* of SHA-256 */
    HERD_MD5_DIGITS = 32,
    HERD_SALT_MAX = 64,
    HERD_ITERATIONS_MAX = 1000000,
    HERD_PASSWORD_MAX = 16384 /* with its terminator; cloud tokens run to a few kB */
};

/* Padded with zeros, so salts compare as bytes. */
struct herd_salt {
    uint32_t iterations;
    uint32_t size;
    uint8_t bytes[HERD_SALT_MAX];
};

/* What a client's proof is checked against. All zero: there is none. */
struct herd_secret {
    uint8_t has_scram;
    uint8_t has_md5;
    uint8_t derived; /* made here from a plain password, so no server has the same */
    struct herd_salt salt;
    uint8_t stored_key[HERD_DIGEST_SIZE];
    uint8_t server_key[HERD_DIGEST_SIZE];
    uint8_t md5[HERD_MD5_DIGITS];
};

/* A user that the settings name. */
struct herd_account {
    herd_text name;
    herd_text password;        /* if its secret was given in plain */
    herd_text server_password; /* for servers only; comes before any other */
    struct herd_secret secret;
};

/* Set in a realm's id while one of its backends has `no_secrets`. Such a backend is shown only the keys that
 * were proved meanwhile. The supervisor files those without the bit too, for the other backends. */
enum {
    HERD_REALM_UNTRUSTED = 1
};

/* A set of servers with the same roles. A secret or key that is learnt in one is not used in another. */
struct herd_realm {
    herd_text database; /* as clients name it; empty for all names that have no entry */
    uint64_t id;
    herd_text owner; /* the user of its backend URL */
    herd_text owner_password;
    struct herd_secret owner_secret;
    herd_text home_dbname; /* a database that exists, where an admin user's password can be tried */
    uint32_t is_foreign;   /* all its servers have no_secrets, so its keys are of secrets that they gave */
};

struct herd_network {
    uint16_t family; /* AF_INET or AF_INET6 */
    uint16_t prefix_bits;
    uint8_t address[16];
};

enum herd_auth_method {
    HERD_AUTH_REJECT,
    HERD_AUTH_TRUST,
    HERD_AUTH_SCRAM,
    HERD_AUTH_MD5,
    HERD_AUTH_CERT,
    HERD_AUTH_PASSTHROUGH,
    HERD_AUTH_PEER,
    HERD_AUTH_LDAP,
    HERD_AUTH_PAM,
    HERD_AUTH_GSS,
    HERD_AUTH_OAUTH
};

enum herd_rule_flag {
    HERD_RULE_UNIX = 1,
    HERD_RULE_PLAIN_TCP = 2,
    HERD_RULE_TLS = 4,
    HERD_RULE_ANY_DATABASE = 8,
    HERD_RULE_SAME_USER = 16,
    HERD_RULE_REPLICATION = 32, /* physical replication, which nothing else matches */
    HERD_RULE_ANY_USER = 64,
    HERD_RULE_NEEDS_CERTIFICATE = 128,
    HERD_RULE_NEEDS_CERTIFICATE_NAME = 256,
    HERD_RULE_WHOLE_SUBJECT = 512, /* a certificate's name is its DN, not its CN */
    HERD_RULE_HAS_MAP = 1024,
    HERD_RULE_DEFERRED = 2048 /* it may match fewer clients than its fields say: the supervisor knows */
};

/* A line of pg_hba.conf. The first that matches decides; with none, the client is refused. */
struct herd_rule {
    uint32_t flags;             /* enum herd_rule_flag */
    uint32_t method;            /* enum herd_auth_method */
    struct herd_list networks;  /* of struct herd_network */
    struct herd_list databases; /* of herd_text */
    struct herd_list users;     /* of herd_text */
};

/* In PEM. Workers open no file, so they need no right to read one. */
struct herd_tls_material {
    uint64_t id; /* changes whenever the rest does */
    herd_text certificates;
    herd_text key;
    herd_text key_password;
    herd_text roots; /* with any revocation lists */
    uint32_t system_roots;
    uint32_t only_tls13;
};

enum herd_client_tls {
    HERD_TLS_DISABLE,
    HERD_TLS_ALLOW,
    HERD_TLS_REQUIRE
};

struct herd_login_settings {
    uint64_t login_timeout_ns;
    uint32_t max_pending_logins; /* in one worker */
    uint32_t looks_up;           /* users without a secret are looked up on the server */
    uint32_t asks_for_passwords; /* the supervisor has a source of passwords for servers */
    uint32_t mock_md5;           /* under the md5 method, unknown users are challenged with md5, not SCRAM */
    uint32_t tls_mode;           /* enum herd_client_tls */
    uint64_t remember_ns;        /* how long a password that the server accepted is taken on trust */
    uint64_t lookup_terms; /* changes when what was looked up under earlier settings must be forgotten */
    struct herd_tls_material tls;
    struct herd_list rules;       /* of struct herd_rule */
    herd_text no_rule_hint;       /* for a client that matches none */
    struct herd_list accounts;    /* of struct herd_account, sorted by the bytes of their names */
    struct herd_list realms;      /* of struct herd_realm, likewise; the first has no name */
    struct herd_list admin_users; /* of herd_text */
    struct herd_list proxies;     /* of struct herd_network: sources that begin with a PROXY header */
    uint8_t mock_key[HERD_DIGEST_SIZE];
};

struct herd_admission_settings {
    uint32_t checks_roles; /* the supervisor answers questions about them */
    /* Of the SCRAM secret that is invented for an unknown user. The size is at most HERD_DIGEST_SIZE. */
    uint32_t mock_iterations;
    uint32_t mock_salt_size;
    uint64_t rules_id; /* by which the supervisor knows these rules */
    uint64_t decision_timeout_ns;
};

enum herd_sslmode {
    HERD_SSL_DISABLE,
    HERD_SSL_ALLOW,
    HERD_SSL_PREFER,
    HERD_SSL_REQUIRE,
    HERD_SSL_VERIFY_CA,
    HERD_SSL_VERIFY_FULL
};

enum herd_channel_binding {
    HERD_BINDING_PREFER,
    HERD_BINDING_DISABLE,
    HERD_BINDING_REQUIRE
};

/* The ways in which a server may ask pgherd to log in; a set of bits. */
enum herd_server_method {
    HERD_SERVER_ASKS_NOTHING = 1,
    HERD_SERVER_ASKS_PASSWORD = 2,
    HERD_SERVER_ASKS_MD5 = 4,
    HERD_SERVER_ASKS_SCRAM = 8
};

struct herd_backend_login {
    herd_text host;     /* for SNI and verify-full */
    herd_text user;     /* the URL's own */
    herd_text password; /* of that user alone */
    herd_text options;
    uint64_t connect_timeout_ns;
    uint32_t sslmode;           /* enum herd_sslmode */
    uint32_t direct_tls;        /* sslnegotiation=direct */
    uint32_t channel_binding;   /* enum herd_channel_binding */
    uint32_t refused_methods;   /* enum herd_server_method: those that require_auth leaves out */
    uint32_t password_in_clear; /* require_auth names "password" */
    uint32_t no_secrets;        /* it was added over REST, and gets no password but its URL's */
    uint32_t keepalives;
    uint32_t keepalive_idle_s; /* for these four, 0 is the system's default */
    uint32_t keepalive_interval_s;
    uint32_t keepalive_count;
    uint32_t user_timeout_ms;
    struct herd_tls_material tls;
};
