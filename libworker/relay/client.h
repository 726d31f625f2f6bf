/* One client that has authenticated. It is kept small: an idle one is this, a board entry, and no buffer. */
#pragma once
#include "activity/calls.h"
#include "pool/positions.h"
#include "pool/turns.h"
#include "relay/relay.h"
#include "session/session.h"

enum {
    CLIENT_KEY_SIZE = 32 /* in protocol 3.2; 3.0 uses the first four bytes */
};

/* Where the pending message goes, under pool.reads. */
struct route {
    uint64_t written_ns;     /* the last write, as of when `input_bytes` had come */
    uint64_t waits_until_ns; /* for a standby; 0 if it has not begun to */
    uint32_t input_bytes;    /* 0 until then */
    uint16_t lot;
    uint8_t reason; /* enum herd_primary_reason */
    bool is_judged : 1;
    bool is_indifferent : 1; /* it runs nothing */
    bool is_leaving : 1;     /* it waits for the client to part from its server */
    bool chooses_again : 1;
    bool is_counted : 1;
    bool is_admitted : 1;
    bool is_standbys_refusal : 1;
};

struct client_reads {
    uint64_t seen_ns; /* when it last had an answer, and from which standby's epoch; 0 for the primary */
    uint32_t seen_epoch;
    uint16_t hidden_batches; /* those that it has had the replies to, and are being run again */
    uint16_t chosen_ms;      /* when it last chose among standbys; it wraps */
    uint64_t primary_until_ns;
};

/* What has been settled about the message at the front of a client's input, which may have to wait many
 * times. */
struct pending {
    struct buffer refusal;       /* an ErrorResponse to give in place of running it */
    struct statement *statement; /* that of a Parse */
    uint64_t permitted_ns;       /* when it was given a pin permit, or 0 */
    struct progress progress;
    struct route route;
    uint64_t pid_ticket; /* not 0 once the process ids in it have been asked about */
    uint64_t pids_asked_ns;
    bool waited;        /* the waiter's `since_ns` is set */
    bool noticed;       /* the client has been told that it is waiting */
    bool has_server;    /* it is about to use the client's */
    uint8_t hook_state; /* the hook's own */
    bool is_held;       /* by the hook */
    bool fails_commit;  /* a refusal that ends the transaction, as a COMMIT that fails does */
    bool has_caught_up; /* with the notifications before it */
    bool reuse_failed;
    bool is_noted;     /* for statistics */
    bool asked_keeper; /* for a start-up response */
};

struct client {
    struct stream stream;
    struct relay *relay;
    struct pool *pool;
    struct assignment *assignment; /* while it has a server */
    struct listener *listener;     /* while it has channels that the notifier listens to */
    struct herd_client_entry *entry;
    struct task task;
    struct waiter waiter;
    struct pending *pending; /* see client_begin_pending() */
    struct client_session session;
    struct calls calls;
    struct client_reads reads;

    struct timer reminder; /* of its nearest time limit; it may ring early */
    struct link link;
    struct table_node by_pid;

    uint32_t passing;    /* bytes of the present message that have yet to come and be passed on */
    bool discarding : 1; /* or rather be dropped */
    bool skipping : 1;   /* an extended message has failed without a server: all is dropped up to Sync */
    bool started : 1;
    bool closed : 1;
    bool leaving : 1;   /* it has hung up, but its input ends in Terminate, so it is still served */
    bool misrouted : 1; /* it chooses a pool again when it next has no server */
    bool may_pin : 1;   /* it counts against pool.max_pinned */
    bool asked_to_move : 1;
    bool may_be_shut_out : 1;      /* the settings or its name have changed */
    bool knows_standby_values : 1; /* in its session's `reported`, though it has not been told them */
    uint8_t key_size;
    uint8_t key[];
};

/* NULL if it is not here. */
struct client *client_find(struct relay *relay, uint64_t client_id);

/* Stop the pending message from waiting, and return where to write the error that it gets in place of
 * running. */
struct buffer *client_refusal(struct client *client);

/* Send what is queued for the client, by the end of the turn. */
void client_flush(struct client *client);

/* An idle client has no `pending` of its own, but one that is blank and cannot be written. It has its own
 * from upstream_run() on, and for as long as it has input, a server or a place in a queue. */
void client_begin_pending(struct client *client);
void client_end_pending(struct client *client);
void client_end_pending_if_idle(struct client *client);

/* The pending message has been dealt with. */
void client_clear_pending(struct client *client);

/* What was done for it on a server is void. */
void client_clear_progress(struct client *client);

/* Send a ParameterStatus for each value that the client does not know yet. */
void client_report_parameters(struct client *client, struct parameters *reported);

/* What a standby must have replayed, to serve the pending message. */
struct read_needs client_read_needs(struct client *client);

/* Whether that may still wait for one, rather than go to the primary. */
bool client_may_wait_for_standby(struct client *client);

static inline void client_stay_on_primary(struct client *client, uint64_t until_ns)
{
    if (client->reads.primary_until_ns < until_ns)
        client->reads.primary_until_ns = until_ns;
}

/* Write its listener's backlog, or the messages that begin within `limit` bytes of it. */
void client_deliver(struct client *client, size_t limit);

/* Bring the counters, the board and its pin permit into line with its session's pins. */
void client_count_pins(struct client *client);

/* Those that it logged in with. */
struct herd_login_names client_names(const struct client *client);

static inline const char *client_user(const struct client *client)
{
    return board_client_user(client->relay->process->board, client->entry);
}

void client_join_pool(struct client *client, struct pool *pool);
void client_leave_pool(struct client *client);

/* It has this application_name from now on; NULL is none. */
void client_set_application(struct client *client, const char *name);

/* For a client that neither waits nor is pinned. */
void client_change_pool(struct client *client, struct pool *pool);

static inline void client_wake(struct client *client)
{
    task_schedule(&client->relay->process->loop, &client->task);
}

static inline bool client_call_hook(struct client *client, enum hook_event event, struct bytes sql)
{
    return client->relay->hook == NULL || client->relay->hook(client, event, sql);
}

static inline uint64_t client_now(const struct client *client)
{
    return client->relay->process->loop.now_ns;
}

static inline struct caller client_caller(struct client *client)
{
    return (struct caller){&client->calls, &client->relay->rows, client->entry, &client->pool->key,
                           &client->session};
}

/* The id under which others hear its notifications. */
static inline uint32_t client_known_pid(const struct client *client)
{
    return client->session.told_pid != 0 ? client->session.told_pid : client->entry->pid;
}

/* Its place in any queue is that of the first call for its pending message. */
static inline void client_start_waiting(struct client *client)
{
    if (!client->pending->waited)
        client->waiter.since_ns = client_now(client);
    client->pending->waited = true;
}

/* Whether it goes to another worker as soon as it can. */
static inline bool client_is_to_move(const struct client *client)
{
    return client->relay->departure == DEPARTURE_MOVE ||
           (client->asked_to_move && client_now(client) < client->relay->shedding_until_ns);
}

/* Whether it keeps its server between transactions for lack of tracking, or by the pool's mode. */
static inline bool client_is_in_session_mode(const struct client *client)
{
    return !client->session.tracked || client->pool->rules.settings.mode == HERD_MODE_SESSION;
}
