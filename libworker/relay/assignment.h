/* A client's hold on a server, from the first message that needs one until the server is fit for anyone.
 *
 * Between transactions a server rests with its client (pool/resting.h). It is settled, and then released,
 * when another client needs it or a little time has passed. Only assignment_run() ends an assignment, so all
 * other code can count on it to stay. */
#pragma once
#include "relay/client.h"
#include "session/lifecycle.h"

/* The server's present message, of which only the beginning may have come. */
struct streaming {
    uint32_t left;
    bool is_dropped;
    bool is_throttled; /* the server is not read until the client has caught up */
};

/* For the counters and the time limits. */
struct timing {
    uint64_t busy_since_ns; /* when the present query began to run */
    uint64_t transaction_since_ns;
    uint64_t timed_out_ns;
    bool has_run_query; /* in the present transaction */
};

/* What has been sent behind a replay, as the client sent it. */
struct riding {
    struct buffer input;
    bool has_ended_batch;
    bool is_cancelled;
};

/* See rerun.h. */
struct rerun {
    struct buffer input;
    struct buffer parsed;     /* the names of the statements that it makes */
    struct prepared *unnamed; /* held: the client's, before it */
    struct buffer held;
    uint16_t answered_batches;
    bool is_recording;
    bool holds;
    bool has_worked;
};

static inline void rerun_release(struct rerun *rerun)
{
    buffer_release(&rerun->input);
    buffer_release(&rerun->parsed);
    buffer_release(&rerun->held);
    prepared_drop(rerun->unnamed);
    *rerun = (struct rerun){0};
}

enum listening_stage {
    LISTENING_AT_REST,
    LISTENING_LISTING,
    LISTENING_CATCHING_UP,
    LISTENING_SUBSCRIBING,
    LISTENING_FENCING,
    LISTENING_FINISHING
};

/* See listening.h. */
struct listening {
    uint8_t stage;
    uint8_t failures;
    bool is_catch_up_due; /* the server has heard something that the feed may not have yet */
    bool will_share;
    uint64_t fence;
    uint64_t asked_ns;   /* when it last subscribed */
    uint64_t retry_ns;   /* when a client that is pinned for want of the notifier asks it again; or 0 */
    struct buffer heard; /* the notifications that the server has sent to a client that has a listener */
    struct buffer unconverted; /* the latest of them, whose encoding the server may have yet to report */
    size_t heard_before_fence;
    struct notifier_request request;
    struct notifier_request sender_request;
};

struct cleaning {
    struct client_session departed;
    unsigned rounds;
    unsigned reads;
    bool is_given_up;
};

struct assignment {
    struct session session;
    struct link spare_link;
    struct relay *relay;
    struct client *client; /* NULL once it is gone */
    struct server *server;
    struct task task;
    struct timer timer;
    uint64_t settle_by_ns; /* even if its client never pauses */

    bool used;       /* some of the client's bytes have been sent */
    bool unsettled;  /* the client has done something since the assignment last ran */
    bool ready_held; /* a ReadyForQuery waits until start-up settings have been put back */
    bool muted;      /* by the hook: replies are dropped */
    bool lost;       /* the server is gone, or has broken the protocol */
    bool told_of_loss;
    bool ended_transaction;
    bool began_before_statement_mode; /* a transaction that a change of mode must not cut short */

    /* On a standby, under pool.reads. */
    bool is_for_reads;
    bool is_repeatable; /* the transaction */
    bool has_snapshot;
    bool has_ended; /* it may have, in the batch that is open */
    uint32_t standby_epoch;
    uint32_t fresh_input_bytes; /* of the client's input, which the standby is fresh enough for */
    struct rerun rerun;

    struct streaming streaming;
    struct timing timing;
    struct riding riding;
    struct cleaning cleaning;
    struct parameters *asked;       /* start-up settings, while the server is asked about them */
    struct buffer substitute;       /* an ErrorResponse that takes the place of the server's next */
    struct sql_scanner *long_query; /* while a Query too long to be held is passing */
    bool long_query_scanned;
    size_t reused_size; /* of a batch that has been sent but is still in the client's input; see reuse.h */

    struct connect_attempt
        *cancel; /* on its way to the server, which serves no one else until it has arrived */
    struct link cancel_requests;
    struct listening listening;
};

/* Pair a client with a HELD server. */
void assignment_begin(struct client *client, struct server *server);

/* Begin and end one without a word to the server, which stays HELD, as for a move between workers. */
struct assignment *assignment_attach(struct client *client, struct server *server);
struct server *assignment_detach(struct assignment *assignment);

/* Pass on to the client what its session's policies have found or decided. */
void assignment_take_news(struct assignment *assignment);

/* For one that goes on without its client. */
void assignment_part_from_client(struct assignment *assignment);

/* Whether its client's pending message is about to use the server. */
static inline bool assignment_is_reserved(const struct assignment *assignment)
{
    return assignment->client != NULL && assignment->client->pending->has_server;
}

/* It stays so if the standby leaves the rotation, but not if it is promoted. */
static inline bool assignment_is_on_standby(const struct assignment *assignment)
{
    const struct pool_rules *rules = &assignment->server->pool->rules;
    return assignment->is_for_reads && (rules->is_for_reads || !rules->routed);
}

static inline struct pipeline *assignment_pipeline(struct assignment *assignment)
{
    return &assignment->session.pipeline;
}

static inline struct buffer *assignment_out(struct assignment *assignment)
{
    return &assignment->server->stream.out;
}

static inline void assignment_wake(struct assignment *assignment)
{
    task_schedule(&assignment->relay->process->loop, &assignment->task);
}

static inline bool assignment_is_between_transactions(const struct assignment *assignment)
{
    return pipeline_is_between_transactions(&assignment->session.pipeline) &&
           !assignment->session.must_restart;
}

/* Whether assignment_run() would take its next step now. If not, whatever is in the way wakes it when over.
 */
static inline bool assignment_is_quiet(const struct assignment *assignment)
{
    return pipeline_is_empty(&assignment->session.pipeline) && assignment->cancel == NULL &&
           assignment->streaming.left == 0 && buffer_size(&assignment->server->stream.in) == 0 &&
           !assignment->server->is_reopening && assignment->listening.request.answer != ANSWER_AWAITED &&
           assignment->listening.sender_request.answer != ANSWER_AWAITED;
}

/* Whether its open batch has been answered, and has run no statement. A Sync would then lose nothing. */
static inline bool assignment_has_only_prepared(const struct assignment *assignment)
{
    const struct session *session = &assignment->session;
    return session->pipeline.status == 'I' && session->pipeline.batch_open && !session->pipeline.skipping &&
           !session->transaction.has_begun && !session_is_busy(session) && assignment_is_quiet(assignment) &&
           !assignment_is_reserved(assignment);
}

/* Whether nothing of the client's is under way, although the pooler's own queries may be. */
static inline bool assignment_client_is_idle(const struct assignment *assignment)
{
    const struct session *session = &assignment->session;
    if (assignment->ready_held || session->transaction.has_begun || session->must_restart)
        return false;
    return session->work.finish != NULL ? session->work.audience == INTERNAL
                                        : pipeline_is_at_rest(&session->pipeline);
}
