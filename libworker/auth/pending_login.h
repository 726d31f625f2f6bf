/* The inside of the authenticator. A pending login is a connection that has not logged in. Its steps never
 * free it: they set the next step, and `resume`, which every event ends in, does the rest. */
#pragma once
#include "auth/guesses.h"
#include "auth/handlers.h"
#include "connect/connector.h"
#include "credentials/keyring.h"
#include "credentials/roles.h"
#include "credentials/scram.h"
#include "protocol/startup.h"

struct authenticator {
    struct process *process;
    const struct authenticator_handlers *handlers;
    void *context;
    struct link pending; /* oldest first */
    uint32_t pending_count;
    struct timer sweep;
    bool draining;
    struct connector *connector;
    struct cache roles;
    struct link tls_contexts;
    struct link check_queue;
    uint32_t running_checks;
    struct guesses guesses;
    uint32_t delayed_count;
};

enum step {
    STEP_PROXY_HEADER,
    STEP_FIRST_PACKET,
    STEP_HANDSHAKE,
    STEP_RULE,
    STEP_METHOD,
    STEP_TOKEN, /* of Kerberos or OAuth */
    STEP_SCRAM_FIRST,
    STEP_SCRAM_LATE_FIRST, /* the client has named its mechanism, and no more */
    STEP_SCRAM_FINAL,
    STEP_MD5,
    STEP_PASSWORD,
    STEP_CHECK_PASSWORD,
    STEP_ADMISSION, /* the client has shown who it is */
    STEP_WAITING,   /* for the supervisor, a server, another worker or its turn; nothing is read meanwhile */
    STEP_OVER
};

enum ending {
    ENDING_TURNED_AWAY,
    ENDING_ADMITTED,
    ENDING_CANCEL /* the request is at the front of `in` */
};

struct pending_login {
    struct link link;
    struct authenticator *authenticator;
    void (*resume)(struct pending_login *login); /* takes steps until one must wait; may free the login */
    struct stream stream;
    struct herd_peer peer;
    uint64_t since_ns;
    enum step step; /* changed by login_go_to() alone */
    enum ending ending;
    bool has_spoken;
    bool asked_for_tls;
    bool asked_for_gss;
    bool began_with_tls;
    bool lacks_proxy_header;

    /* From the start-up packet. */
    struct herd_login_names names;
    enum replication replication;
    uint16_t protocol_minor;
    struct buffer settings;

    /* From its rule and role. */
    uint64_t rules_id;
    struct herd_chosen_rule rule;
    struct role_key role_key;
    bool may_be_privileged;
    bool withholds_keys;       /* its secret is a stored one, which its servers may not be given */
    const char *failure_cause; /* why no password will do, for the log */
    struct herd_secret secret;
    struct herd_role role; /* the newest that is known; perhaps nothing */
    uint64_t wanted_since_ns;
    uint32_t questions_asked;
    bool got_no_answer;

    struct scram scram;
    bool binds; /* it chose the mechanism with channel binding */
    uint8_t md5_salt[4];
    char *password;
    bool needs_server_check; /* what the server has said of it lately will not do */
    bool server_has_checked; /* the server has accepted it from this very client */
    uint64_t exchange_id;
    bool continues_exchange;
    struct herd_keys proved;
    struct question question;
    struct password_check *check;
    struct timer recount;

    uint64_t guesser; /* 0 until a password is checked */
    bool has_failed;  /* and has been counted */
    enum step delayed_step;
    struct timer delay;
};

static inline const struct herd_settings *settings_of(const struct pending_login *login)
{
    return login->authenticator->process->settings;
}

/* pending_login.c */
void login_go_to(struct pending_login *login, enum step step);

/* End it with an error, which is logged too. `cause` is for the log alone. All but `sqlstate` may be NULL. */
struct refusal {
    const char *sqlstate;
    const char *hint;
    const char *cause;
    const char *detail;
};
__attribute__((format(printf, 3, 4))) void login_refuse(struct pending_login *login, struct refusal refusal,
                                                        const char *format, ...);

/* End it with a line in the log alone, when it would not understand an error or has been given one. */
void login_drop(struct pending_login *login, const char *problem, const char *cause);

bool login_refuse_if_closed(struct pending_login *login);
void login_refuse_unanswered(struct pending_login *login);

/* login_steps.c */
struct pending_login *login_create(struct authenticator *authenticator, int fd, const struct herd_peer *peer);

/* opening.c. Each reader returns whether it made progress. */
bool opening_read_proxy_header(struct pending_login *login);
bool opening_read_packet(struct pending_login *login);
bool opening_shake_hands(struct pending_login *login);

/* decision.c: questions of the type herd_login_question. No answer gives HERD_DECISION_UNAVAILABLE. */
void decision_ask(struct pending_login *login, enum herd_login_record type, struct bytes tail,
                  void (*answered)(struct question *, const struct record *));
struct herd_decision decision_of(const struct record *answer);
void decision_refuse_unavailable(struct pending_login *login, const struct herd_decision *decision);

/* rule.c */
void rule_find(struct pending_login *login);

/* delegated.c */
void delegated_check_password(struct pending_login *login);
void delegated_check_token(struct pending_login *login, struct bytes token);

/* identify.c: begin the rule's method, and find what to check the client against. */
void identify_begin(struct pending_login *login);

/* challenge.c: asking for a password or token. */
void challenge_with_secret(struct pending_login *login);
void challenge_for_password(struct pending_login *login);
void challenge_for_ticket(struct pending_login *login);
void challenge_for_bearer_token(struct pending_login *login);
bool challenge_read_response(struct pending_login *login);
void challenge_fail(struct pending_login *login);

/* passthrough.c: try `password` on the server. */
void passthrough_check(struct pending_login *login);
void passthrough_leave(struct pending_login *login);

/* delay.c. Call the first before a password is checked. If it returns true, the client has been refused, or
 * will go on at the step `retry`. */
bool delay_if_guessing(struct pending_login *login, enum step retry);
void delay_count_failure(struct pending_login *login);
void delay_end(struct pending_login *login);

/* role_status.c. If it returns false, the client has been refused, or has another step to take first. */
bool role_status_permits(struct pending_login *login);

/* admit.c: the only way in, for a client that has shown who it is. */
void admit(struct pending_login *login);
