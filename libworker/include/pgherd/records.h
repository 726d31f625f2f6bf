/* What the supervisor and its processes say to each other.
 *
 * A record is one SEQPACKET datagram: a header, a body of `body_size` bytes, a tail, and any descriptors.
 * So that two releases can talk, bodies only grow at the end, a reader fills a short body with zeros, and
 * records of an unknown type are dropped. A type's high byte says which header declares it. */
#pragma once
#include "pgherd/types.h"

enum {
    HERD_RECORD_VERSION = 1,
    /* Raise it when the state of a client or a server connection, as it travels in a tail, changes its format
     * or its meaning. After an upgrade, clients then stay with their old workers. */
    HERD_STATE_VERSION = 1,
    HERD_RECORD_MAX = 98304, /* bytes, all told */
    HERD_RECORD_MAX_FDS = 8,

    HERD_FAMILY_MASK = 0xff00,
    HERD_FAMILY_CORE = 0x100,   /* this header */
    HERD_FAMILY_LEASE = 0x200,  /* leases.h */
    HERD_FAMILY_ACCEPT = 0x300, /* records_accept.h */
    HERD_FAMILY_LOGIN = 0x400,  /* records_login.h */
    HERD_FAMILY_FORK = 0x500,   /* fork_server.h */
    HERD_FAMILY_NOTIFY = 0x600  /* notifications.h */
};

struct herd_record_header {
    uint16_t version;
    uint16_t type;
    uint32_t body_size;
};

enum herd_order {
    /* To workers and the keeper. */
    HERD_ORDER_SETTINGS = 0x101, /* fd: a snapshot. Always the first order. Answered by EVENT_APPLIED. */
    HERD_ORDER_PING = 0x102,     /* herd_token. Answered by EVENT_PONG, after all earlier events. */

    /* To workers. */
    HERD_ORDER_KEEPER = 0x110,       /* fd: a mailbox to the keeper, which replaces any earlier one */
    HERD_ORDER_RETIRE = 0x111,       /* herd_retire */
    HERD_ORDER_SHED_CLIENTS = 0x112, /* herd_token: send up to this many idle clients away */
    HERD_ORDER_ADOPT_CLIENT = 0x113, /* the body, tail and fds of an EVENT_CLIENT_MOVING */
    HERD_ORDER_WARM = 0x114,         /* herd_login_names: keep this pool at its min_size */
    HERD_ORDER_DISCONNECT = 0x115,   /* herd_token: a client's id */
    HERD_ORDER_CANCEL = 0x116,       /* herd_token: a client's id */
    HERD_ORDER_VERDICT = 0x117,      /* herd_verdict; tail: the message of the error */
    HERD_ORDER_SHED_BUSY = 0x118,    /* herd_token: send this many percent of the busy clients away */
    HERD_ORDER_NOTIFIER = 0x119,     /* fd: a mailbox to the notifier, unless the worker has one */
    HERD_ORDER_POSITION = 0x11f,     /* herd_position */

    /* To the keeper. A new one is told of every worker, then that the list is complete; it grants nothing
     * until each of those workers has declared its leases or died. */
    HERD_ORDER_WORKER = 0x120, /* herd_worker_identity; fd: a mailbox to that worker. To the notifier too. */
    HERD_ORDER_WORKERS_LISTED = 0x121,
    HERD_ORDER_LINGERING = 0x122, /* the body and fd of an earlier keeper's EVENT_LINGERING */
    HERD_ORDER_FEEDS = 0x123,     /* the tails of each notifier's last EVENT_FEEDS */
    HERD_ORDER_ALLOWANCES = 0x124 /* tail: an array of herd_allowance, which replaces the last */
};

enum herd_event {
    HERD_EVENT_APPLIED = 0x181, /* herd_token: the generation now in force */
    HERD_EVENT_PONG = 0x182,    /* herd_token */
    HERD_EVENT_LOG = 0x183,     /* herd_token: enum herd_log_level; tail: the text, in any encoding */

    /* From workers. */
    HERD_EVENT_WORN_OUT = 0x190,        /* reached retire_after_clients and accepts no more: replace it */
    HERD_EVENT_RETIRE_DECLINED = 0x191, /* it had a client when RETIRE_IF_EMPTY came */
    HERD_EVENT_CLIENT_MOVING = 0x192,   /* opaque; pass it on to another worker as ORDER_ADOPT_CLIENT */
    HERD_EVENT_ADMIN_CLIENT = 0x193, /* herd_login_names; fd: its byte stream, just after AuthenticationOk */
    HERD_EVENT_BACKEND_FAILED = 0x194,  /* herd_token: id of a backend that could not be reached */
    HERD_EVENT_TRACE = 0x195,           /* herd_trace */
    HERD_EVENT_NOTIFIER_WANTED = 0x196, /* answered by ORDER_NOTIFIER */
    HERD_EVENT_POSITION_WANTED = 0x19f, /* herd_token: a standby's id; answered by ORDER_POSITION */

    /* From the notifier. */
    HERD_EVENT_FEEDS = 0x1b0, /* tail: a backend's id for each listening connection */

    /* From the keeper. */
    HERD_EVENT_UNRESPONSIVE = 0x1a0,   /* herd_token: the slot of a worker that others are waiting for */
    HERD_EVENT_FOREIGN_CANCEL = 0x1a1, /* herd_token: a process id of another instance; tail: the key */
    HERD_EVENT_OUT_OF_STEP = 0x1a2,    /* herd_token: the slot of a worker that missed a record: kill it */
    /* herd_lease; fd: its socket. It has been given up, but its backend runs on: keep both for the next
     * keeper. */
    HERD_EVENT_LINGERING = 0x1a3,
    HERD_EVENT_LINGERING_ENDED = 0x1a4,  /* herd_token: the lease's id */
    HERD_EVENT_ALLOWANCE_REACHED = 0x1a5 /* herd_token: a backend's id. Repeated while a pool needs more. */
};

struct herd_token {
    uint64_t value;
};

/* A worker that has retired exits with status 0. So does one that reaches workers.idle_timeout. */
enum herd_retire_manner {
    HERD_RETIRE_IF_EMPTY, /* only if it has no client */
    HERD_RETIRE_MOVE, /* accept no more; send clients away as they fall idle; wait for those that cannot move
                       */
    HERD_RETIRE_DRAIN /* accept no more; end each client with 57P01 between transactions */
};

struct herd_retire {
    uint32_t manner; /* enum herd_retire_manner */
};

struct herd_login_names {
    char database[HERD_NAME_SIZE];
    char user[HERD_NAME_SIZE];
};

struct herd_worker_identity {
    uint32_t slot;
    uint32_t off_board; /* it belongs to an earlier release, and writes to another scoreboard */
};

enum herd_trace_kind {
    HERD_TRACE_CONNECT,
    HERD_TRACE_STATEMENT,   /* a Query or Execute is about to be sent; tail: its SQL, cut at 32 kB */
    HERD_TRACE_TRANSACTION, /* one has ended */
    HERD_TRACE_STATE,       /* a probe's result; tail: "name\0value\0" for each setting changed since login */
    HERD_TRACE_NOTHING_RUN, /* a transaction has ended before a statement of it ran, so no STATE follows */
    HERD_TRACE_DISCONNECT
};

struct herd_trace {
    uint64_t client_id;
    uint32_t kind;           /* enum herd_trace_kind */
    uint32_t awaits_verdict; /* a STATEMENT under `intercept`: it is held until ORDER_VERDICT */
    uint32_t in_transaction;
    uint32_t pins; /* of a STATE: enum herd_pin */
    struct herd_login_names names;
};

enum herd_verdict_kind {
    HERD_VERDICT_PASS,
    HERD_VERDICT_FAIL,       /* it never runs: the client gets `sqlstate`, and its transaction is aborted */
    HERD_VERDICT_LOSE_REPLY, /* it runs, and the client is cut off in place of the reply */
    HERD_VERDICT_FAIL_COMMIT /* as FAIL, but the transaction is rolled back and over */
};

struct herd_verdict {
    uint64_t client_id;
    uint32_t kind; /* enum herd_verdict_kind */
    char sqlstate[8];
};
