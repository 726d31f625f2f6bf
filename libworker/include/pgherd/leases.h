/* What workers and the keeper say to each other. A lease is the right to one server connection of a pool.
 * The keeper decides who holds which; a worker reports what it needs and does as it is told. */
#pragma once
#include "pgherd/types.h"

enum herd_lease_request {
    /* herd_demand. Replaces the worker's earlier demand on the pool. Sent when it has clients waiting, again
     * every 10 ms while its figures change, and with zeros when the last stops waiting (unless a grant met
     * it). */
    HERD_LEASE_DEMAND = 0x201,
    HERD_LEASE_CLAIM = 0x202, /* herd_lease, pool only: answers an OFFER */
    HERD_LEASE_SOCKET =
        0x203, /* herd_lease; fd: the socket being connected, which replaces any earlier one */
    HERD_LEASE_OPENED =
        0x204, /* herd_lease: logged in, perhaps anew; its identity is filled in from here on */
    /* herd_lease; tail: its state, opaque to the keeper. The connection is idle and no longer the worker's.
     * With LEASE_RELAYED for the first time, fd: the socket pair's end that stands in for it from now on. */
    HERD_LEASE_RETURN = 0x205,
    /* herd_lease. The worker has closed its descriptor, or never made one. The keeper cancels if LEASE_BUSY,
     * shuts the socket down, and frees the budget once the server has closed its end. */
    HERD_LEASE_CLOSED = 0x206,
    /* herd_lease. Tells a new keeper of a lease; fd: its socket, if it has one yet. A relayed lease is
     * declared by its borrower (LEASE_RELAYED; fd: the pair's end) and by its home (LEASE_LENT; fd: the real
     * socket). A worker that has been sent a connection with its client says so too, at any time; a second
     * fd is closed to tell the sender that this has been read. */
    HERD_LEASE_HOLDING = 0x207,
    HERD_LEASE_DECLARED =
        0x208, /* no body: all leases and pins have been declared; the first word on a mailbox */
    HERD_LEASE_RECLAIM = 0x209, /* herd_lease: the home of a relayed lease is leaving, so have it closed */
    HERD_LEASE_LEAVE = 0x20a,   /* herd_lease, pool only: the worker has forgotten the pool */
    HERD_LEASE_EVICT =
        0x20b, /* no body: a statement needs a database to itself; close pools without clients */
    HERD_LEASE_PINS = 0x20c, /* herd_pins. Replaces the worker's earlier figures for the pool. */
    /* herd_memo; tail: a start-up response. The keeper keeps a few for each pool while the pool has
     * connections. An empty tail drops all of the pool's. */
    HERD_LEASE_REMEMBER = 0x20d,
    HERD_LEASE_FIND_MEMO = 0x20e, /* herd_memo. Always answered by MEMO. */
    /* herd_cancel, from the worker that accepted it. The keeper passes it on as CANCEL_CLIENT to the workers
     * whose entries show its process id, and answers with CANCEL_ANSWERED when all of them have. */
    HERD_LEASE_CANCEL = 0x20f,
    HERD_LEASE_CANCEL_DONE = 0x210, /* herd_cancel, as it came in CANCEL_CLIENT but for `server_pid` */
    HERD_LEASE_PIPELINING = 0x211,  /* herd_lease, which has just been given LEASE_PIPELINED */
    /* herd_turns. Replaces the worker's earlier figures for the application, unless it has crossed a
     * GRANT_TURNS, which is always answered by another. */
    HERD_LEASE_TURNS = 0x212,
    /* herd_lease, pool only: one application is about to take the worker's last server, so the worker acts as
     * if the pool were divided. Always answered by DIVIDED or UNDIVIDED. */
    HERD_LEASE_CROWDED = 0x213,
    HERD_LEASE_METERING =
        0x214 /* herd_lease, pool only: answers DIVIDED, after TURNS for the servers in use */
};

enum herd_lease_order {
    /* Each grant takes one off the `wanted` of the worker's demand. A grant that the worker no longer needs
     * stays with it, idle. One for a pool that it has forgotten comes back as RETURN or CLOSED. */
    HERD_LEASE_GRANT_BUDGET = 0x281, /* herd_lease: open a connection */
    /* herd_lease; tail: its state; fd: its socket. A relayed lease that is granted to its home has no fd and
     * no LEASE_RELAYED: the keeper has closed the pair's end, and the worker stops relaying. */
    HERD_LEASE_GRANT_SERVER = 0x282,
    HERD_LEASE_RECALL = 0x283,          /* herd_recall. Replaces the standing one for the pool. */
    HERD_LEASE_OFFER = 0x284,           /* herd_lease, pool only: under pool.wake = "all", one is free */
    HERD_LEASE_RETIRE = 0x285,          /* herd_lease: close this one as soon as no client holds it */
    HERD_LEASE_GRANT_PIN = 0x286,       /* herd_lease, pool only: one of `wanted` has become `held` */
    HERD_LEASE_MEMO = 0x287,            /* herd_memo; tail: the response, or nothing */
    HERD_LEASE_CANCEL_CLIENT = 0x288,   /* herd_cancel. Always answered by CANCEL_DONE. */
    HERD_LEASE_CANCEL_ANSWERED = 0x289, /* herd_cancel */
    /* herd_lease, pool only; tail: an ErrorResponse. Another worker's login failed (the tail of its CLOSED)
     * and the pool has no connection, so this worker's waiting clients should hear of it too. The flags say
     * how it failed. With SERVER_FULL it also goes to the worker that tried. */
    HERD_LEASE_LOGIN_FAILED = 0x28a,
    HERD_LEASE_NUDGE = 0x28b, /* no body, and nothing to do: waking shows on the board that the worker runs */
    /* herd_full: no connection can be opened, so make do with those that there are. It is
     * repeated for as long as that holds and clients wait. */
    HERD_LEASE_FULL = 0x28c,
    /* herd_lease, pool only: from the first to the second, each of the pool's clients needs a turn. */
    HERD_LEASE_DIVIDED = 0x28d,
    HERD_LEASE_UNDIVIDED = 0x28e,
    HERD_LEASE_GRANT_TURNS = 0x28f /* herd_turn_grant */
};

enum herd_lease_flag {
    HERD_LEASE_BUSY = 1,     /* a statement may be running */
    HERD_LEASE_TLS = 2,      /* the socket carries TLS: the keeper can only shut it down */
    HERD_LEASE_RELAYED = 4,  /* reached through a socket pair, which its home worker relays */
    HERD_LEASE_LENT = 8,     /* in HOLDING: the sender is its home; in RETIRE: the home is to close it now */
    HERD_LEASE_REFUSED = 16, /* in CLOSED: the server refused the login; tail: the ErrorResponse */
    HERD_LEASE_UNREACHABLE =
        32, /* in CLOSED: the server did not answer or is starting; tail likewise; back off */
    HERD_LEASE_SERVER_FULL = 64, /* in CLOSED: 53300; tail likewise; back off */
    HERD_LEASE_RECALLED = 128,   /* in GRANT_*: others need it next, so a RECALL_NEXT for one comes with it */
    HERD_LEASE_SENT_AWAY = 256,  /* in CLOSED: it left with its client; close it only if it never arrived */
    HERD_LEASE_PIPELINED = 512   /* it may have several transactions to run, so a cancel alone is not safe */
};

struct herd_lease {
    struct herd_pool_key pool;
    uint64_t id;    /* chosen by the keeper, unique across keepers */
    uint32_t flags; /* enum herd_lease_flag */
    uint32_t server_pid;
    uint32_t cancel_key; /* as on the wire; servers are spoken to in protocol 3.0 */
    uint32_t moves;      /* between workers, with a client: of two that declare it, the higher holds it */
    uint64_t opened_ns;
    uint64_t expires_ns;    /* the end of its jittered lifetime */
    uint64_t idle_since_ns; /* in RETURN: past server_idle_timeout, the keeper closes it unless min_size needs
                               it */
    struct herd_address address;
};

struct herd_demand {
    struct herd_pool_key pool;
    uint32_t wanted; /* waiting clients, less the connections that are being opened for them */
    uint32_t
        holding; /* leases; if the keeper counts more, that many grants crossed this demand on their way */
    uint64_t since_ns; /* when the longest waiter began to wait */
    uint64_t sent_ns;
};

/* A recall stands until it is met or replaced. Every RETURN counts against it, `next` first. */
struct herd_recall {
    struct herd_pool_key pool;
    uint32_t idle; /* return this many as soon as they are idle with no client of your own waiting */
    uint32_t next; /* return this many as soon as they are released, whoever waits */
};

struct herd_pins {
    struct herd_pool_key pool;
    uint32_t held; /* may pass max_pinned, when state was found only after the fact */
    uint32_t wanted;
    uint64_t
        granted; /* GRANT_PINs received on this mailbox for this pool, to tell of those still on their way */
};

/* A turn is an application's right to use one server of a pool, or to queue for one. */
struct herd_turns {
    struct herd_pool_key pool;
    char application[HERD_NAME_SIZE];
    uint32_t held; /* servers that it uses without a turn count too */
    uint32_t wanted;
    uint64_t since_ns; /* when the longest waiter began to wait */
    uint64_t serial;   /* of the last grant of turns, for any pool, that came on this mailbox */
};

struct herd_turn_grant {
    struct herd_pool_key pool;
    char application[HERD_NAME_SIZE];
    uint32_t count;
    uint32_t may_idle; /* no one else wants them, so they may lie unused */
    uint64_t slice_ns; /* for this long they may pass from one of the application's clients to the next */
    uint64_t serial;
};

/* What several pools share a limit on connections for, from the narrowest to the widest. */
enum herd_ceiling_kind {
    HERD_CEILING_USER,     /* users.NAME.max_servers */
    HERD_CEILING_DATABASE, /* databases.NAME.max_servers */
    HERD_CEILING_ROLE,     /* these two are a CONNECTION LIMIT on one backend */
    HERD_CEILING_DBNAME,
    HERD_CEILING_BACKEND,
    HERD_CEILING_KINDS
};

struct herd_ceiling_key {
    uint64_t backend_id;       /* 0 for a user or a database */
    uint64_t kind;             /* enum herd_ceiling_kind */
    char name[HERD_NAME_SIZE]; /* empty for a backend */
};

/* This pooler's part of the room that a server has. */
struct herd_allowance {
    struct herd_ceiling_key key;
    uint32_t limit; /* no connection is opened past it */
    uint32_t kept;  /* those past it are closed; 0 while the server has more room, which is to be asked for */
};

struct herd_full {
    struct herd_pool_key pool;
    uint32_t limit; /* of the ceiling that the pool has reached; 0 if it is none */
    uint16_t kind;  /* enum herd_ceiling_kind */
    uint16_t is_allowance;
};

struct herd_memo {
    struct herd_pool_key pool;
    uint64_t subject; /* a hash of the start-up settings */
};

struct herd_cancel {
    uint64_t ticket; /* the sender's own, returned in the answer */
    uint32_t pid;
    uint32_t key_size;
    uint8_t key[HERD_CANCEL_KEY_MAX];
    /* If this is not 0, there is no key, and nothing is cancelled. SQL for that backend names the client,
     * which is to hold on to a server, and the answer says which. */
    uint64_t backend_id;
    uint32_t server_pid;
};
