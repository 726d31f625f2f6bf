/* The scoreboard: a sparse memfd of states and counters. It holds no pointers and no locks.
 *
 * Each process has a slot, and is the only writer of its `struct herd_slot` and of the entries
 * that belong to it. While a slot has no process, the supervisor is its writer. Counters are
 * never zeroed when a slot is reused, so totals only rise; gauges are. Readers may see an entry half
 * written, and must trust no index, count or terminator. */
#pragma once
#include "pgherd/board_accept.h"
#include "pgherd/board_login.h"
#include "pgherd/reads.h"
#include "pgherd/types.h"

enum {
    HERD_SLOTS = 4096,
    HERD_KEEPER_SLOT = 0,            /* its server entries are the connections that no worker holds */
    HERD_FIRST_NOTIFIER_SLOT = 4088, /* the last few, since one may outlast upgrades. No scan reaches them. */
    HERD_SLOT_POOLS = 2048,
    HERD_SLOT_CLIENTS = 131072,
    HERD_SLOT_SERVERS = 16384,
    HERD_SLOT_APPLICATIONS = 1024,
    HERD_SLOT_TEXTS = 16384,
    HERD_TEXT_SIZE = 2040,
    HERD_HISTOGRAM_BUCKETS = 24, /* bucket i counts times under 2^(14+i) ns; the last, all the rest */
    HERD_HISTOGRAM_FIRST_BIT = 14
};

enum herd_worker_state {
    HERD_WORKER_ABSENT,   /* the slot has no process */
    HERD_WORKER_STARTING, /* being forked, or waiting for its settings */
    HERD_WORKER_SPARE,    /* can take another client */
    HERD_WORKER_FULL,     /* has as many clients as it may */
    HERD_WORKER_RETIRING  /* takes no more clients, and exits after its last */
};

enum herd_client_state {
    HERD_CLIENT_FREE,               /* the entry is unused */
    HERD_CLIENT_GREETING,           /* authenticated; waits for its start-up response */
    HERD_CLIENT_IDLE,               /* outside a transaction, and owed no reply */
    HERD_CLIENT_WAITING,            /* has sent a statement and waits for a server, or for a pin permit */
    HERD_CLIENT_ACTIVE,             /* is owed a reply */
    HERD_CLIENT_IDLE_IN_TRANSACTION /* holds a server in an open transaction, and is owed no reply */
};

enum herd_server_state {
    HERD_SERVER_FREE,     /* the entry is unused */
    HERD_SERVER_OPENING,  /* connecting or logging in */
    HERD_SERVER_IDLE,     /* ready for any client */
    HERD_SERVER_ACTIVE,   /* belongs to a client */
    HERD_SERVER_CLEANING, /* its client has left, or a cancel is on its way to it */
    HERD_SERVER_CLOSING   /* given up, but PostgreSQL has not closed its end yet */
};

struct herd_histogram {
    uint64_t sum_ns;
    uint64_t buckets[HERD_HISTOGRAM_BUCKETS];
};

/* Nothing but uint64_t, so that sums can treat it as an array. */
struct herd_pool_counters {
    uint64_t queries; /* Query, Execute and FunctionCall messages of clients */
    uint64_t transactions;
    uint64_t bytes_from_clients;
    uint64_t bytes_to_clients;
    uint64_t errors; /* sent to clients */
    uint64_t wait_timeouts;
    uint64_t logins; /* to the server */
    uint64_t login_failures;
    uint64_t handovers; /* server connections that came from another worker */
    uint64_t pins;
    uint64_t probes;
    uint64_t replays;
    uint64_t reprepares;
    uint64_t catalog_checks;
    uint64_t client_parses; /* these three count named statements, in transaction mode */
    uint64_t server_parses;
    uint64_t binds;
    uint64_t cached_lookups;
    uint64_t standby_reads;
    uint64_t on_primary[HERD_PRIMARY_REASONS];
    struct herd_histogram wait_time;
    struct herd_histogram query_time;
    struct herd_histogram transaction_time;
};

/* An entry keeps its key and counters after its pool is gone, and is taken again for the same key. */
struct herd_pool_entry {
    struct herd_pool_key key;
    uint32_t in_use;
    uint32_t clients; /* gauges, valid while in use */
    uint32_t waiting;
    uint32_t pinned;
    uint32_t servers;
    uint32_t idle_servers;
    uint32_t kept_servers;     /* those of the idle that a client keeps until the pool is full */
    uint32_t pin_waiting;      /* clients that wait for a pin permit, which `waiting` does not count */
    uint64_t waiting_since_ns; /* of the client that has waited longest */
    uint64_t pin_waiting_since_ns;
    uint64_t turn_waiting; /* likewise, for a turn */
    uint64_t turn_waiting_since_ns;
    uint64_t last_used_ns; /* when a server connection last became idle */
    struct herd_pool_counters counters;
};

/* The clients of one pool that bear one name. An entry keeps its name, pool and counters after they have
 * gone, until another name needs the room. */
struct herd_application_entry {
    char name[HERD_NAME_SIZE];
    uint32_t pool; /* index of its pool entry in this slot */
    uint32_t in_use;
    uint32_t clients; /* gauges */
    uint32_t servers; /* that its clients are using; one that only rests with a client does not count */
    uint32_t waiting;
    uint32_t host;       /* a hash of the address of its first client */
    uint64_t changed_ns; /* when `servers` last changed, or else when the entry was taken */
    uint64_t server_ns;  /* counters; this one up to `changed_ns` */
    uint64_t wait_ns;
    uint64_t uses; /* of a server, that have ended */
};

struct herd_client_entry {
    uint64_t id;       /* random, under 2^53; follows the client to another worker */
    uint64_t since_ns; /* in this state */
    uint8_t state;     /* enum herd_client_state */
    uint8_t pins;      /* enum herd_pin */
    uint8_t mode;      /* enum herd_pool_mode */
    uint8_t tls;
    uint32_t server_pid; /* of the server that it holds, or 0 */
    uint32_t pid;        /* the invented process id of its start-up response */
    uint32_t told_pid;   /* what pg_backend_pid() has given it, or 0 */
    uint32_t channels;   /* that it hears through the notifier */
    uint32_t pool;       /* index of its pool entry in this slot */
    uint64_t connected_ns;
    struct herd_peer peer;
    uint8_t has_own_user;   /* it logged in as another than its pool's, as under a server_user */
    uint8_t primary_reason; /* enum herd_primary_reason, of its last transaction */
    char application_name[HERD_NAME_SIZE];
    uint64_t transaction_since_ns;
    uint64_t query_since_ns; /* when its running or last statement came */
    uint64_t query_id;       /* that of the text, which is another's if they differ; or 0 */
    uint32_t query_index;    /* of a text in this slot */
};

struct herd_statement_text {
    uint64_t id; /* 0 while it is being written */
    char text[HERD_TEXT_SIZE];
};

struct herd_server_entry {
    uint64_t client_id; /* or 0 */
    uint64_t since_ns;  /* in this state */
    uint64_t opened_ns;
    uint32_t pid;        /* PostgreSQL's */
    uint32_t client_pid; /* the id by which its last client is known */
    uint32_t pool;
    uint8_t state; /* enum herd_server_state */
    uint8_t tls;
    uint8_t relayed; /* borrowed from the worker that holds its TLS session */
};

struct herd_slot {
    uint32_t pid;
    uint32_t state;      /* enum herd_worker_state */
    uint64_t generation; /* of the settings that it runs */
    uint64_t started_ns;
    uint64_t idle_since_ns; /* when its last client left, or it started; 0 while it has clients */
    uint64_t turn_ns;       /* when its loop last woke */

    uint32_t clients; /* gauges; this one includes connections that have not logged in */
    uint32_t waiting;
    uint32_t pinned;
    uint32_t listeners;
    uint64_t backlog_bytes; /* of their notifications */
    uint32_t feeds;         /* these two are the notifier's */
    uint32_t channels;
    uint32_t pools_used; /* entries at or past these marks are unused, and their pages may not exist */
    uint32_t clients_used;
    uint32_t servers_used;
    uint32_t applications_used;
    uint32_t texts_used;
    uint64_t clients_served; /* by the present process */

    uint64_t queries; /* counters */
    uint64_t transactions;
    uint64_t logins;
    uint64_t handovers;
    uint64_t moved_clients; /* taken over from another worker */
    uint64_t deliveries;    /* of notifications to listeners */
    uint64_t ended_listeners;
    uint64_t news;               /* rises when there is more to report of statements or incidents */
    uint64_t pool_wakeups;       /* grants and offers; counted by the keeper */
    uint64_t pool_empty_wakeups; /* offers that brought the worker nothing; counted by the keeper */

    struct herd_accept_slot accept;
    struct herd_login_slot login;
};
