/* The inside of a dial. Its steps never free it: they set DIAL_OVER, and dial_run() does the rest. */
#pragma once
#include "login/arrival.h"
#include "login/dial.h"

enum dial_step {
    DIAL_TO_CONNECT,
    DIAL_CONNECTING,
    DIAL_ASKED_FOR_TLS,
    DIAL_HANDSHAKE,
    DIAL_AUTHENTICATING,
    DIAL_WAITING, /* for the supervisor; the message that needs its answer stays in `in` */
    DIAL_STARTING,
    DIAL_CANCEL_SENT,
    DIAL_OVER
};

enum proof {
    PROOF_NONE,
    PROOF_SENT, /* a password, or its md5 hash */
    PROOF_SCRAM_GREETED,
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

struct dial {
    struct gate *gate;
    struct herd_pool_key pool;
    struct dial_handlers handlers;
    void (*cancel_finished)(void *context, bool delivered); /* set for a cancel alone */
    void *context;
    enum dial_step step; /* changed by dial_go_to() alone */
    struct stream stream;
    struct task start;
    struct timer timer;
    uint64_t deadline_ns;

    uint32_t addresses_tried;
    struct herd_address address;
    bool wants_tls;
    bool is_second_manner; /* with TLS after a failure without, or the reverse */
    struct buffer parameters;
    size_t received; /* bytes, to limit them */

    char *trial_password;   /* log in with this and nothing else, to learn whether it is right */
    char *fetched_password; /* from the supervisor */
    bool has_fetched;
    bool has_been_refused;
    struct credential_exchange exchange;
    struct question question;

    enum dial_outcome outcome;
    struct buffer error; /* a whole ErrorResponse */
    struct buffer reported;
    uint32_t server_pid;
    uint32_t cancel_key;
};

/* dial.c */
void dial_run(struct dial *dial);
void dial_go_to(struct dial *dial, enum dial_step step);
__attribute__((format(printf, 4, 5))) void dial_fail(struct dial *dial, enum dial_outcome outcome,
                                                     const char *sqlstate, const char *format, ...);

/* The settings of its backend; all zero if that has been removed. */
const struct herd_backend *dial_backend(const struct dial *dial);

/* dial_socket.c: up to a connection that can carry the first packet. Each returns whether it made progress.
 */
bool dial_connect(struct dial *dial);
bool dial_check_connected(struct dial *dial);
bool dial_read_tls_answer(struct dial *dial);
bool dial_shake_hands(struct dial *dial);
void dial_give_up_address(struct dial *dial, const char *cause);
bool dial_try_other_manner(struct dial *dial);
bool dial_is_local(const struct dial *dial);

/* dial_startup.c: from the first packet to ReadyForQuery. */
void dial_send_first_packet(struct dial *dial);
bool dial_read_message(struct dial *dial);

/* dial_challenge.c */
void dial_answer_challenge(struct dial *dial, struct bytes request);

/* dial_credentials.c */
void credentials_choose(struct dial *dial);
void credentials_release(struct credential_exchange *exchange);

/* Whether the host program has yet to be asked for the password; and asking it. */
bool credentials_are_due(const struct dial *dial);
void credentials_fetch(struct dial *dial);

/* These return false if the dial has failed, or must wait. The first and last fill in `exchange`. */
bool credentials_find_password(struct dial *dial);
bool credentials_find_md5(struct dial *dial, uint8_t hash[HERD_MD5_DIGITS]);
bool credentials_find_scram_keys(struct dial *dial, const struct herd_salt *salt);

/* The server has shown that it has the secret of the SCRAM keys. */
void credentials_confirmed(struct dial *dial);

/* The server has said that they are wrong. This may revive the dial, once, to try another password. */
void credentials_refused(struct dial *dial);
