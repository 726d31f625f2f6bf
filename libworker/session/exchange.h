/* A client's hold on a server, from the first message that needs one until the server is fit for anyone.
 * phases.h begins and ends it. */
#pragma once
#include "pool/server.h"
#include "session/client.h"
#include "session/notes.h"
#include "session/replies.h"

/* The table in phases.c has the moves between them. */
enum exchange_phase {
    PHASE_RELAYING,
    PHASE_REPLAYING, /* the server is being given the client's settings */
    PHASE_PRELUDE,   /* the server is being made ready for the client's next Query */
    PHASE_RESTORING, /* start-up settings are being put back after a RESET */
    PHASE_PROBING,   /* the server is being asked what a transaction has left behind */
    PHASE_SYNCING,   /* a batch that only prepared, and was left open, is being ended */
    PHASE_CLEANING
};

/* The outcome of the pooler's own statements. */
struct errand {
    struct buffer error; /* the body of the first */
    enum duty failed_duty;
    struct parameters *settings;
    uint8_t pins_asked;
    uint8_t pins_found;
    bool reads_settings;
    bool needs_listing;
    bool thorough; /* it lists all settings, and is not tried again */
};

static inline bool errand_has_failed(const struct errand *errand)
{
    return buffer_size(&errand->error) > 0;
}

struct exchange {
    struct replies replies;
    struct link spare_link;
    struct sessions *sessions;
    struct client *client; /* NULL once it is gone */
    struct server *server;
    struct task task;
    enum exchange_phase phase;

    /* The protocol's state, as of what has been sent. */
    uint64_t batch;                 /* a serial number for the messages up to the next Sync */
    uint64_t statements_changed_in; /* the batch that `replies.statement_changes` belong to */
    struct prepared *batch_unnamed; /* the unnamed statement, if this batch has made it */
    bool batch_open;                /* an extended message lacks its Sync */
    bool flushed;                   /* and the server has been told to answer all the same */
    bool fence_due;
    bool errand_has_run; /* this batch is a transaction of the pooler's own, and has had a statement */
    size_t reused_size;  /* of a batch that has been sent but is still in the client's input; see reuse.h */
    struct statement_key reused_key;
    const struct injection *injected; /* the statement that is prepared under the reserved name */

    /* And as of what has been received. */
    char status;
    bool skipping; /* the server drops everything up to a Sync that has not been sent yet */
    bool copying_in;
    bool query_replied; /* the first outstanding Query has had a reply, and so owns the next ReadyForQuery */
    bool spliced;       /* some Query has had statements added; see splice.h */
    bool in_splice;     /* the result of one is arriving */
    bool discarding;
    uint32_t passing;     /* bytes of the server's present message that have yet to come */
    uint32_t stray_syncs; /* sent during a COPY that failed, so they may or may not be answered */
    uint64_t shape;       /* of the description that is arriving */

    bool used;       /* some of the client's bytes have been sent */
    bool reserved;   /* the client's pending message is about to use the server */
    bool unsettled;  /* the client has done something since settling was last tried */
    bool holding;    /* the client's next message waits until all is answered and settled */
    bool ready_held; /* a ReadyForQuery waits until settings have been restored */
    bool throttled;  /* the server is not read until the client has caught up */
    bool muted;      /* under a test fault, replies are dropped */
    bool lost;       /* the server is gone, or has broken the protocol */
    bool told_of_loss;
    bool wrote;     /* the last transaction may have advanced a sequence */
    bool ran_query; /* in the present transaction */
    bool ended_transaction;
    bool began_before_statement_mode; /* a transaction that a change of mode must not cut short */
    bool unknown_state_is_gone;       /* DISCARD ALL has run */
    bool dirty;                       /* while CLEANING: the session must be reset */

    uint64_t busy_since_ns; /* when the present query began to run */
    uint64_t transaction_since_ns;
    uint64_t timed_out_ns;

    struct notes notes;
    struct parameters *settled_reported; /* what the server reported when the notes were last blank */
    struct errand errand;
    struct buffer substitute;       /* an ErrorResponse that takes the place of the server's next */
    struct sql_scanner *long_query; /* while a Query too long to be held is passing */
    bool long_query_scanned;

    struct dial *cancel; /* on its way to the server, which serves no one else until it has arrived */
    struct link cancel_requests;
    struct timer cleaning_timer;
    unsigned cleaning_rounds;
    unsigned cleaning_reads;
    bool cleaning_given_up;
};

/* Returns true if nothing is outstanding. Otherwise makes sure that the server answers, and the client is
 * woken when it has. */
MUST_CHECK bool exchange_await_quiet(struct exchange *exchange);

/* Queue a reply for a message that is about to be written to exchange_out(). */
void exchange_expect(struct exchange *exchange, struct reply reply);

/* Bookkeeping for a client's message that is being sent. */
void exchange_mark_used(struct exchange *exchange);
void exchange_count_query(struct exchange *exchange);

/* A statement is about to be sent. `bind_rest` is its Bind from the parameter formats on, if it has one. */
void exchange_note_statement(struct exchange *exchange, struct effects effects, struct bytes bind_rest);

/* What follows a RESET or DEALLOCATE depends on its outcome, so have the client's next message wait for it.
 */
void exchange_hold_if_needed(struct exchange *exchange);

static inline struct buffer *exchange_out(struct exchange *exchange)
{
    return &exchange->server->stream.out;
}

static inline void exchange_wake(struct exchange *exchange)
{
    task_schedule(&exchange->sessions->process->loop, &exchange->task);
}

static inline bool exchange_is_between_transactions(const struct exchange *exchange)
{
    return exchange->status == 'I' && !exchange->batch_open;
}

/* Whether exchange_run() would take its next step now. If not, whatever is in the way wakes it when over. */
static inline bool exchange_is_quiet(const struct exchange *exchange)
{
    return replies_are_empty(&exchange->replies) && exchange->cancel == NULL && exchange->passing == 0 &&
           buffer_size(&exchange->server->stream.in) == 0;
}

/* Whether the server is waiting for COPY data that the client has not finished sending. */
static inline bool exchange_awaits_copy_data(const struct exchange *exchange)
{
    return exchange->copying_in && exchange->replies.copy_ends == 0;
}

/* Whether the client has reason to stay with this server between transactions. */
bool exchange_keeps_server(const struct exchange *exchange);

/* Whether the client has its server only for want of a Sync after Parse and Describe, as asyncpg leaves it.
 */
bool exchange_has_only_prepared(const struct exchange *exchange);

/* Whether the client would lose nothing if the server went away now. */
bool exchange_is_expendable(const struct exchange *exchange);
