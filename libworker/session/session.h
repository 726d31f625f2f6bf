/* A client's session on one server connection. The modules of this directory are its policies: each reads the
 * pipeline and the two sides' state, and writes only the part below that bears its name. None does I/O; what
 * they have to say goes into the pipeline, and the relay sends it. */
#pragma once
#include "pipeline/internal.h"
#include "pool/server.h"
#include "state/changes.h"
#include "state/reach.h"

struct session;

/* The numbers of the internal queries, which are defined where they are used. */
enum query_number {
    QUERY_BEGIN,
    QUERY_COMMIT,
    QUERY_SAVEPOINT,
    QUERY_UNDO,
    QUERY_RELEASE,
    QUERY_RESET_AUTHORIZATION,
    QUERY_RESET_ROLE,
    QUERY_RESET_ALL,
    QUERY_OWN_PATH,
    QUERY_RAW_ENCODING,
    QUERY_READ_SETTINGS,
    QUERY_DISCARD_SEQUENCES,
    QUERY_LASTVAL,
    QUERY_CURRVAL,
    QUERY_LIST_STATEMENTS,
    QUERY_LIST_CHANNELS,
    QUERY_UNLISTEN,
    QUERY_SNAPSHOT,
    QUERY_WATCH,
    QUERY_RELATION_NAMES,
    QUERY_LOCK_TIMEOUT,
    QUERY_PROBE,                    /* and the next 11 */
    QUERY_CHECK = QUERY_PROBE + 12, /* and the next 10 */
    QUERY_LOOKUP_PROOF = 62,
    QUERY_LOOKUPS /* stands for the cached lookups and their guards, which are lost when the rest are */
};

enum tally {
    TALLY_STATEMENTS = 1, /* a list of named statements is ahead of the truth until these are answered */
    TALLY_UNNAMED,
    TALLY_REPLAY
};

/* Internal queries that the client waits for. */
struct work {
    void (*finish)(struct session *session); /* NULL if there are none */
    uint8_t audience;
    bool has_block; /* a transaction of its own */
    bool has_savepoint;
    bool is_unwound; /* after a failure */
};

/* The client's present transaction, or several that have come back to back. */
struct transaction {
    bool has_begun;         /* a Bind or a Query has been sent */
    bool may_have_advanced; /* a sequence */
    bool has_worked;        /* so that it could not be begun again on another connection */
    bool changes_dialect;   /* the way that text is split into tokens */
    bool hides_context;     /* it may have made a local setting that bears on parsing */
    uint64_t reached;       /* the effects of all that it may have run */
    struct buffer opening;  /* the SQL that would begin it again, if the server has foreign marks */
};

struct replay {
    bool is_due;
    bool has_succeeded; /* until then the server has another client's settings */
    bool resets_all;
    uint8_t residue; /* that is an earlier client's */
    uint8_t failures;
    struct state target; /* of the one that is under way */
};

struct check {
    struct buffer items;
    uint64_t stamp;
    uint64_t started_ns;
    uint8_t failures;
    bool is_quick;   /* it asks only for the snapshot */
    bool is_shared;  /* the pool's other sessions are waiting for it */
    bool is_waiting; /* for such a one */
};

struct probe {
    struct buffer names;  /* what has been asked for */
    struct buffer values; /* this and the next two are "name\0value\0" */
    struct buffer defaults;
    struct buffer listing;
    struct buffer doubts;     /* names: they equal their defaults, and may or may not have been set */
    struct buffer restricted; /* names: the login's rights may not be enough to set them */
    uint32_t found;           /* enum herd_pin, and more */
    uint8_t pins_asked;
    uint8_t stage;
    uint8_t failures;
    bool is_thorough;
    bool is_audit;
    bool has_audit_result;       /* until the relay has passed it on */
    uint8_t pins;                /* as last found, in session mode too */
    uint64_t doubted_ns;         /* when opaque code last ran */
    bool leaves_doubt;           /* opaque code has run since the session began */
    struct parameters *reported; /* by the server when it was last asked */
};

struct sequences {
    uint64_t read_at; /* these three are counts of statements */
    uint64_t may_have_advanced_at;
    uint64_t seen_to_advance_at; /* as far as the catalog was known then */
    bool server_has_others;      /* an earlier client's values have not been discarded */
    uint8_t failures;
    bool is_settling;
    bool uses_block;
};

struct preparing {
    struct prepared *unnamed; /* held: the unnamed statement, if the batch `unnamed_in` has made it */
    uint64_t unnamed_in;
    uint64_t changed_in;        /* the batch that the entries of TALLY_STATEMENTS belong to */
    uint64_t shape;             /* of the description that is arriving */
    struct parameters *context; /* the parse context, as read when the count of statements was `context_at` */
    uint64_t context_at;
    bool has_own_unnamed; /* in session mode */
};

enum verdict {
    VERDICT_NONE,
    VERDICT_VALID,
    VERDICT_STALE
};

struct lookups {
    struct lookup_slot *slot; /* of the pending statement */
    uint8_t verdict;
    bool is_unchanged;
    bool has_notice;
};

/* Statements that SQL refers to by the client's names. */
struct naming {
    struct buffer strays;      /* names that have been given to statements on the server */
    struct buffer deallocated; /* names, in the order of their DEALLOCATE tags to come */
    uint64_t exposure;         /* not 0 once all have been given their names */
    bool is_ahead;             /* of the statement that needs them */
    bool may_deallocate_unseen;
    bool holds_after_execute; /* a portal may drop statements: its outcome is awaited before more is sent */
};

struct resets {
    struct statement *bound; /* held: a RESET of a start-up setting, if that is what was last bound */
    uint64_t portal;         /* a hash of its name */
    struct buffer values;    /* "name\0value\0", of start-up settings */
    bool is_hidden;          /* one may have been reset where no statement could follow */
    bool has_run;            /* and an Execute has been sent since */
    bool is_provisional;     /* it has been put right for the present transaction only */
    bool has_discarded;
};

struct edits {
    struct buffer shifts; /* between positions in the text that was sent and in the client's */
    struct buffer added;  /* the numbers of the statements that are the pooler's */
    uint32_t tags;        /* that have come */
};

struct channels {
    bool are_on_server;    /* those that the client hears through the notifier */
    bool may_have_changed; /* on the server */
    bool may_have_notified;
    bool has_failed;      /* the last work on them */
    struct buffer listed; /* terminated names */
};

struct cleanup {
    bool is_used;
    bool has_reset;
};

struct session {
    struct pipeline pipeline;
    struct client_session *client;
    struct server *server;
    struct changes changes;
    struct reach reach;
    uint64_t statements; /* how many have been sent, from 1 */
    uint64_t reached;    /* the effects of all that may have run since it was last settled */
    bool has_tried_startup;
    bool has_written;   /* in the last transaction */
    bool hides_context; /* a setting that bears on parsing may have changed since the last probe */
    bool may_have_others_libraries;
    bool must_reopen;
    bool must_restart;     /* the server has been reopened under an open transaction */
    bool is_holding;       /* the client's next message waits until all is answered */
    bool is_broken;        /* the server cannot be used any further */
    struct buffer refusal; /* an ErrorResponse, for the relay to give in place of the pending message */

    struct work work;
    struct transaction transaction;
    struct replay replay;
    struct check check;
    struct probe probe;
    struct sequences sequences;
    struct preparing preparing;
    struct lookups lookups;
    struct naming naming;
    struct resets resets;
    struct edits edits;
    struct channels channels;
    struct cleanup cleanup;
};

/* What has been done for a message that may have to wait many times. Zeroed for each. */
struct progress {
    uint64_t looked_after; /* the stamp after which its names must have been looked up */
    uint8_t look_ups;
    bool has_names;     /* the statements that its SQL names have been sent */
    struct buffer pids; /* of struct pid_mapping */
};

/* A process id that a client knows, and the server process that it stands for now. */
struct pid_mapping {
    uint32_t known;
    uint32_t real; /* 0 if it stands for none */
    bool is_settled;
};

/* The client's pending message. */
struct request {
    char type;
    struct effects effects;
    uint64_t reached; /* the effects of all that it may run, its own included */
    struct bytes sql;
    struct bytes bind_rest; /* a Bind, from the parameter formats on */
    struct bytes following; /* what has come after it */
    bool is_whole;
    bool may_ride; /* behind a replay: it could be taken back if that failed */
    struct progress *progress;
};

static inline struct session *session_of(struct pipeline *pipeline)
{
    return CONTAINER_OF(pipeline, struct session, pipeline);
}

static inline struct pool *session_pool(const struct session *session)
{
    return session->server->pool;
}

static inline struct catalog *session_catalog(const struct session *session)
{
    return &session->server->pool->catalog;
}

static inline uint64_t session_now(const struct session *session)
{
    return pool_now(session->server->pool);
}

static inline unsigned session_dialect(const struct session *session)
{
    return client_session_dialect(session->client);
}

static inline struct prepared *session_statement(const struct session *session, const char *name)
{
    return statements_find(&session->client->statements, name, session_dialect(session));
}

/* Whether the server has state that the client cannot do without. */
static inline bool session_is_pinned(const struct session *session)
{
    return session->client->pins != 0 || session->channels.may_have_changed;
}

/* Whether the client's messages have to wait for the pooler's own. */
static inline bool session_is_busy(const struct session *session)
{
    return session->work.finish != NULL || session->must_reopen || session->must_restart ||
           session->server->is_reopening;
}
