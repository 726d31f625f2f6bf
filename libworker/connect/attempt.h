/* The inside of an attempt. Its steps never free it: they set CONNECT_OVER, and `resume` does the rest. */
#pragma once
#include "connect/connect.h"
#include "credentials/scram.h"
#include "protocol/frame.h"
#include "protocol/startup.h"

enum connect_step {
    CONNECT_NOT_BEGUN,
    CONNECT_IN_PROGRESS,
    CONNECT_ASKED_FOR_TLS,
    CONNECT_HANDSHAKE,
    CONNECT_FIRST_PACKET,
    CONNECT_AUTHENTICATING,
    CONNECT_WAITING, /* for the supervisor; the message that needs its answer stays in `in` */
    CONNECT_STARTING,
    CONNECT_QUERYING, /* the database's connect_query */
    CONNECT_LEAVING,  /* to log in again, with what that has set */
    CONNECT_CANCEL_SENT,
    CONNECT_OVER
};

enum proof {
    PROOF_NONE,
    PROOF_SENT, /* a password, or its md5 hash */
    PROOF_SCRAM_BEGUN,
    PROOF_SCRAM_SENT,
    PROOF_SCRAM_CONFIRMED
};

/* What belongs to one socket's exchange with the server. */
struct credential_exchange {
    enum proof proof;
    struct scram scram;
    struct herd_keys keys;
    char *password; /* or NULL */
    bool password_rotates;
    bool password_is_a_clients;
    bool asked_for_keys;
    bool password_is_prepared;
    char *prepared; /* the password after SASLprep, if that may differ */
};

/* See query.c. */
struct connect_query {
    bool is_wanted;
    bool is_unicode;
    uint32_t unanswered;     /* Query messages */
    struct buffer settings;  /* what it has made, as "name\0value\0" */
    struct buffer undo;      /* SQL that puts back what they were before */
    bool has_taken_settings; /* this login has them as its start-up parameters */
};

struct connect_attempt {
    struct connector *connector;
    void (*resume)(struct connect_attempt *attempt); /* takes steps until one must wait; may free it */
    struct herd_pool_key pool;
    struct connect_handlers handlers;
    void (*cancel_finished)(void *context, bool delivered); /* set for a cancel alone */
    void *context;
    enum connect_step step; /* changed by connect_go_to() alone */
    struct stream stream;
    struct task start;
    struct timer timer;
    uint64_t deadline_ns;

    uint32_t addresses_tried;
    struct herd_address address;
    bool wants_tls;
    bool is_tls_fallback; /* with TLS after a failure without, or the reverse */
    struct buffer parameters;
    size_t received; /* bytes, to limit them */

    char *password_to_check; /* log in with this and nothing else, to learn whether it is right */
    char *fetched_password;  /* from the supervisor */
    bool has_fetched;
    bool has_been_refused;
    struct credential_exchange exchange;
    struct question question;
    struct connect_query query;

    enum connect_outcome outcome;
    struct buffer error; /* a whole ErrorResponse */
    struct buffer reported;
    uint32_t server_pid;
    uint32_t cancel_key;
};

/* attempt.c */
void connect_go_to(struct connect_attempt *attempt, enum connect_step step);
__attribute__((format(printf, 4, 5))) void connect_fail(struct connect_attempt *attempt,
                                                        enum connect_outcome outcome, const char *sqlstate,
                                                        const char *format, ...);

/* The settings of its backend; all zero if that has been removed. */
const struct herd_backend *connect_backend(const struct connect_attempt *attempt);

/* socket.c: up to a connection that can carry the first packet. Each returns whether it made
 * progress. */
bool connect_socket(struct connect_attempt *attempt);
bool connect_check_socket(struct connect_attempt *attempt);
bool connect_read_tls_answer(struct connect_attempt *attempt);
bool connect_shake_hands(struct connect_attempt *attempt);
void connect_give_up_address(struct connect_attempt *attempt, const char *cause);
bool connect_try_tls_fallback(struct connect_attempt *attempt);
bool connect_is_local(const struct connect_attempt *attempt);

/* startup.c: from the first packet to ReadyForQuery. */
void connect_send_first_packet(struct connect_attempt *attempt);
bool connect_read_message(struct connect_attempt *attempt);

/* query.c. The first is for a session that is ready, and ends the attempt if there is no query. */
void connect_query_begin(struct connect_attempt *attempt);
MUST_CHECK bool connect_query_take(struct connect_attempt *attempt, const struct frame *frame);
bool connect_query_await_exit(struct connect_attempt *attempt);

/* challenge.c */
void connect_answer_challenge(struct connect_attempt *attempt, struct bytes request);

/* credentials.c */
void credentials_choose(struct connect_attempt *attempt);
void credentials_release(struct credential_exchange *exchange);

/* Whether the host program has yet to be asked for the password; and asking it. */
bool credentials_are_due(const struct connect_attempt *attempt);
void credentials_fetch(struct connect_attempt *attempt);

/* These return false if the attempt has failed, or must wait. The first and last fill in `exchange`. */
bool credentials_find_password(struct connect_attempt *attempt);
bool credentials_find_md5(struct connect_attempt *attempt, uint8_t hash[HERD_MD5_DIGITS]);
bool credentials_find_scram_keys(struct connect_attempt *attempt, const struct herd_salt *salt);

/* The server has shown that it has the secret of the SCRAM keys. */
void credentials_confirmed(struct connect_attempt *attempt);

/* The server has said that they are wrong. This may revive the attempt, once, to try another password. */
void credentials_refused(struct connect_attempt *attempt);
