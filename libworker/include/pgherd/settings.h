/* A settings snapshot: one immutable block that starts with `struct herd_settings` and holds no pointers.
 * The supervisor writes it into a sealed memfd. It also carries what the supervisor has decided since the
 * settings were read: which backends serve which database, and what is paused. */
#pragma once
#include "pgherd/reads.h"
#include "pgherd/settings_accept.h"
#include "pgherd/settings_login.h"
#include "pgherd/types.h"

enum herd_pool_mode {
    HERD_MODE_SESSION,
    HERD_MODE_TRANSACTION,
    HERD_MODE_STATEMENT
};

enum herd_session_state {
    HERD_STATE_CARRY,
    HERD_STATE_PIN,
    HERD_STATE_REJECT
};

enum {
    HERD_INHERIT = -1
};

/* Every field is an int64_t, so that a user's table can be laid over a database's, and that over the
 * global one, field by field. HERD_INHERIT leaves a field as it is. A limit of 0 is off. */
struct herd_pool_settings {
    int64_t mode; /* enum herd_pool_mode */
    int64_t size;
    int64_t min_size;
    int64_t wait_timeout_ns;
    int64_t wait_notice_ns;      /* a client that has waited this long gets a NOTICE */
    int64_t failover_timeout_ns; /* how long to wait while no backend can be reached; 1 is "fail at once" */
    int64_t idle_in_transaction_timeout_ns;
    int64_t client_idle_timeout_ns;
    int64_t query_timeout_ns;
    int64_t transaction_timeout_ns;
    int64_t server_idle_timeout_ns;
    int64_t server_lifetime_ns;
    int64_t session_state;          /* enum herd_session_state */
    int64_t max_pinned;             /* if inherited throughout: three quarters of size, at least 1 */
    int64_t track_settings;         /* a herd_text: lower-case names, each followed by a comma */
    int64_t server_statements;      /* prepared statements kept on one server connection, at most 2,000 */
    int64_t client_statement_bytes; /* the size of all prepared statements of one client */
    int64_t hold_after_write;       /* keep the server from a write until the next statement */
    int64_t shuffle;
    int64_t application_name_add_host;
    int64_t reads;            /* enum herd_reads */
    int64_t read_consistency; /* enum herd_read_consistency */
    int64_t standby_wait_ns;
};

struct herd_backend {
    uint64_t id;                /* the same for the same server in every snapshot and release; never 0 */
    herd_text name;             /* "host:port", for messages */
    herd_text trouble;          /* why the supervisor thinks it is down, for messages */
    struct herd_list addresses; /* of struct herd_address, in the order to try them */
    uint64_t abort_before_ns;   /* connections opened earlier are cut at once, in use or not */
    uint32_t is_down;
    struct herd_backend_login login;
};

struct herd_database {
    herd_text name;
    herd_text dbname;          /* empty: the name that the client gave */
    struct herd_list backends; /* of uint32_t, indexes of those that may serve it now; clients wait if none */
    struct herd_list readers;  /* of struct herd_reader, the standbys that may serve its reads now */
    uint32_t paused;           /* no transaction starts, and idle server connections are closed */
    uint32_t max_clients;
    uint32_t max_servers;
    uint32_t target_is_standby;   /* so pool.reads does not apply */
    uint64_t reconnect_before_ns; /* connections opened earlier are closed once idle */
    struct herd_pool_settings pool;
    herd_text server_user;     /* empty: each client's own */
    herd_text server_password; /* of server_user */
    herd_text connect_query;
    uint32_t is_unknown; /* logins are refused, as if there were no such database */
};

struct herd_user {
    herd_text name;
    uint32_t max_clients;
    uint32_t max_servers;
    struct herd_pool_settings pool;
};

/* All the names that match share it. */
struct herd_application {
    herd_text name;    /* as the settings have it */
    herd_text pattern; /* for fnmatch() */
    uint32_t max_servers;
    uint32_t reserved_servers;
    uint32_t weight;
};

enum herd_shutout_kind {
    HERD_SHUTOUT_APPLICATION,
    HERD_SHUTOUT_USER,
    HERD_SHUTOUT_DATABASE
};

/* Clients that an operator keeps out. */
struct herd_shutout {
    herd_text pattern;    /* for fnmatch() */
    uint32_t kind;        /* enum herd_shutout_kind */
    uint32_t disconnects; /* those that are connected already */
};

/* A pool whose server has changed what a new session starts with. */
struct herd_renewal {
    herd_text
        pool; /* the backend's id, the size of the user's name, the user and the database: "1 3 appshop" */
    uint64_t before_ns; /* connections opened earlier are closed once no client holds them */
};

/* All zero unless the pooler was started for testing. */
struct herd_testing_settings {
    uint32_t trace;           /* report clients, statements and transactions */
    uint32_t intercept;       /* hold each statement until the supervisor's verdict; implies trace */
    uint32_t audit;           /* probe session state after every transaction, in every mode, and report it */
    uint32_t refuse_clients;  /* answer logins with 57P03 */
    uint32_t exhaust_pools;   /* give no client a server, as if all were taken */
    herd_text audit_settings; /* further names to probe, written like track_settings */
};

struct herd_settings {
    uint64_t generation;
    uint32_t size;      /* of the whole snapshot, whose last byte is 0 */
    uint32_t log_level; /* enum herd_log_level */

    struct herd_list backends;  /* of struct herd_backend */
    struct herd_list databases; /* of struct herd_database, sorted by the bytes of their names */
    struct herd_list users;     /* of struct herd_user, likewise */
    struct herd_database other_databases;

    struct herd_list applications; /* of struct herd_application; the first that matches holds */
    uint32_t reserved_servers;     /* the sum of theirs */
    struct herd_list shutouts;     /* of struct herd_shutout, those that disconnect first */

    struct herd_pool_settings pool;
    uint32_t backend_limit;
    uint32_t max_pools; /* at most HERD_SLOT_POOLS */
    uint32_t pool_wake_all;
    uint32_t
        instance; /* 1 to 255: the top of every invented process id, for cancels between instances; or 0 */

    uint64_t worker_idle_timeout_ns;
    uint64_t retire_after_clients;
    uint64_t drain_timeout_ns; /* how long a worker that has lost its supervisor waits for transactions */

    struct herd_accept_settings accept;
    struct herd_login_settings login;
    struct herd_testing_settings testing;

    uint32_t io_uring;
    struct herd_list renewals;  /* of struct herd_renewal, sorted by the bytes of `pool` */
    struct herd_list primaries; /* of uint64_t, the ids of backends that were chosen for not being standbys */
    uint64_t stall_sweep_ns;    /* well under the shortest TCP_USER_TIMEOUT of any socket */
    struct herd_admission_settings admission;

    uint64_t log_slow_statement_ns;
    uint32_t log_connections;
    uint32_t log_statement_values;
    uint32_t track_statements;
};
