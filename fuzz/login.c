/* Logging in, from both sides: an input plays a client at the authenticator, and the server that an attempt
 * reaches. Whatever it does, each connection and attempt ends once, and no one gets in as a user without a
 * password. */
#include <sys/socket.h>
#include <unistd.h>

#include "auth/authenticator.h"
#include "base/clock.h"
#include "connect/connect.h"
#include "credentials/policy.h"
#include "pgherd/board_reader.h"
#include "pgherd/records_login.h"
#include "protocol/report.h"
#include "rig.h"
#include "target.h"

enum verb {
    CLIENT_CONNECTS,
    CLIENT_SENDS,
    CLIENT_LEAVES,
    CONNECT_STARTS,
    SERVER_SENDS,
    SERVER_LEAVES,
    TIME_PASSES,
    SUPERVISOR_PAUSES_OR_RESUMES
};

/* Their passwords are in fuzz/seeds.py. The server is the judge of "through". */
static const char *const CAN_LOG_IN[] = {"trusted", "plain",   "scram",  "md5",
                                         "found",   "through", "ticket", "directory"};

static struct process process;
static struct mailbox supervisor;
static struct connector connector;
static struct authenticator *authenticator;
static struct connect_attempt *attempt;
static int listener;
static int client = -1;
static int server = -1;
static int open_logins;
static bool supervisor_is_paused;

static void on_admitted(void *context, struct admission *admission)
{
    (void)context;
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(CAN_LOG_IN); i++)
        is_known = is_known || strcmp(admission->names.user, CAN_LOG_IN[i]) == 0;
    assert(is_known && open_logins-- > 0);
    assert(admission->kind != ADMIT_ADMIN || strcmp(admission->names.user, "plain") == 0);
    struct buffer keys = {0};
    keyring_export(&connector.keyring, admission->names.user, &keys);
    keyring_import(&connector.keyring, admission->names.user, buffer_bytes(&keys));
    buffer_release(&keys);
}

static void on_cancel(void *context, struct stream *stream, const struct herd_cancel *cancel)
{
    (void)context;
    assert(stream_is_open(stream) && cancel->key_size <= sizeof cancel->key && open_logins-- > 0);
}

static void on_turned_away(void *context)
{
    (void)context;
    assert(open_logins-- > 0);
}

static void on_cancel_sent(void *context, bool delivered)
{
    (void)context;
    (void)delivered;
    assert(attempt != NULL);
    attempt = NULL;
}

static void on_attempt_finished(void *context, struct connect_result *result)
{
    on_cancel_sent(context, true);
    assert(result->outcome == CONNECT_OPENED ||
           (report_is_fatal(result->error) && strlen(report_field(result->error, 'C')) == 5));
}

static void on_order(struct mailbox *mailbox, struct record *record)
{
    (void)mailbox;
    authenticator_handle(authenticator, record);
}

/* The first letter of a client's message chooses the decision. No deferred rule matches. */
static void decide(struct mailbox *mailbox, const struct record *record)
{
    struct herd_login_question question;
    record_read_body(record, &question, sizeof question);
    struct herd_decision decision = {.ticket = question.ticket, .kind = HERD_DECISION_REFUSED};
    if (record->type == HERD_LOGIN_ASK_CHECK && record->tail.size > 0)
        decision.kind = record->tail.data[0] % (HERD_DECISION_ACCEPTED + 1);
    mailbox_send(mailbox, &(struct record){
                              .type = HERD_LOGIN_DECISION, .body = BODY_OF(decision), .tail = record->tail});
}

static void on_question(struct mailbox *mailbox, struct record *record)
{
    struct herd_role_question question;
    record_read_body(record, &question, sizeof question);
    if (supervisor_is_paused)
        return;
    if (record->type == HERD_LOGIN_ASK_ROLE) {
        bool is_privileged = strcmp(question.names.user, "super") == 0;
        bool exists = !question.passthrough && (is_privileged || strcmp(question.names.user, "found") == 0);
        struct herd_role role = {.ticket = question.ticket,
                                 .expires_ns = clock_now_ns() + SECOND,
                                 .status = exists ? HERD_ROLE_FOUND : HERD_ROLE_UNKNOWN,
                                 .read_ns = clock_now_ns(),
                                 .has_expired = question.names.database[0] == 'e',
                                 .can_log_in = true,
                                 .can_connect = question.names.database[0] != 'x',
                                 .privileged = is_privileged,
                                 .secret = policy_account(process.settings, "scram")->secret};
        mailbox_post(mailbox, HERD_LOGIN_ROLE, BODY_OF(role));
    } else if (record->type == HERD_LOGIN_ASK_RULE || record->type == HERD_LOGIN_ASK_CHECK) {
        decide(mailbox, record);
    } else if (record->type == HERD_LOGIN_ASK_KEYS) {
        mailbox_post(mailbox, HERD_LOGIN_KEYS, record->body);
    } else if (record->type == HERD_LOGIN_ASK_PREPARED || record->type == HERD_LOGIN_ASK_PASSWORD) {
        mailbox_send(mailbox, &(struct record){.type = HERD_LOGIN_PASSWORD,
                                               .body = BODY_OF(question.ticket),
                                               .tail = bytes_of_text("secret")});
    }
}

static void on_mailbox_ended(struct mailbox *mailbox)
{
    assert(mailbox == NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const struct authenticator_handlers HANDLERS = {on_admitted, on_cancel, on_turned_away};
    (void)argc;
    (void)argv;
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    assert(process_start(&process, 1, ends[0], herd_board_create(), on_order, on_mailbox_ended));
    rig_discard_log();
    mailbox_init(&supervisor, &process.loop, on_question, on_mailbox_ended);
    assert(mailbox_open(&supervisor, ends[1]));
    int snapshot = rig_open_snapshot("login");
    listener = rig_listen_as_backends(snapshot);
    process.settings = snapshot_map(snapshot);
    connector_init(&connector, &process);
    authenticator = authenticator_create(&connector, &HANDLERS, NULL);
    return 0;
}

static void connect_client(unsigned choice)
{
    static const struct herd_peer PEERS[] = {
        {AF_UNIX, 0, {0}},
        {AF_INET, 1, {127, 0, 0, 1}},
        {AF_INET, 1, {192, 0, 2, 1}}, /* a load balancer */
        {AF_INET6, 1, {[10] = 0xff, 0xff, 198, 51, 100, 1}},
        {AF_INET6, 1, {[15] = 1}},
    };
    open_logins++;
    authenticator_enter(authenticator, rig_connect(&client), &PEERS[choice % COUNT_OF(PEERS)]);
}

static void start_attempt(unsigned choice)
{
    static const struct connect_handlers HANDLERS = {.finished = on_attempt_finished};
    static const char *const USERS[] = {"plain", "scram", "md5", "accent", "rotating", "found", "owner"};
    const struct herd_backend *backends = snapshot_items(process.settings, process.settings->backends);
    const struct herd_backend *backend = &backends[choice / 8 % process.settings->backends.count];
    struct herd_lease lease = {.pool = {backend->id, "db", "db", ""}};
    if (attempt != NULL)
        connect_abandon(attempt);
    if (choice % 8 < COUNT_OF(USERS)) {
        name_copy(lease.pool.user, HERD_NAME_SIZE, USERS[choice % 8]);
        attempt = connect_start(&connector, &lease.pool, (struct bytes){(const uint8_t *)"a\0b", 4},
                                &HANDLERS, NULL);
    } else {
        lease.address = *(const struct herd_address *)snapshot_items(process.settings, backend->addresses);
        attempt = connect_cancel(&connector, &lease, on_cancel_sent, NULL);
    }
}

static void accept_server(void)
{
    for (int fd = -1; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0; server = fd)
        rig_hang_up(&server);
}

static void play(const struct move *move)
{
    switch ((enum verb)move->verb) {
    case CLIENT_CONNECTS:
        connect_client(move->argument);
        break;
    case CLIENT_SENDS:
        rig_send(client, move->data);
        break;
    case CLIENT_LEAVES:
        rig_hang_up(&client);
        break;
    case CONNECT_STARTS:
        start_attempt(move->argument);
        break;
    case SERVER_SENDS:
        rig_send(server, move->data);
        break;
    case SERVER_LEAVES:
        rig_hang_up(&server);
        break;
    case TIME_PASSES:
        rig_pass_time(MILLISECOND << move->argument % 18);
        break;
    case SUPERVISOR_PAUSES_OR_RESUMES:
        supervisor_is_paused = !supervisor_is_paused;
        break;
    }
    rig_settle(&process.loop, accept_server);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader script = reader_of((struct bytes){data, size});
    for (struct move move; rig_next_move(&script, &move);)
        play(&move);

    /* Past every time limit, and whatever was remembered. */
    play(&(struct move){.verb = TIME_PASSES, .argument = 17});
    assert(open_logins == 0 && attempt == NULL);
    rig_hang_up(&client);
    rig_hang_up(&server);
    supervisor_is_paused = false;
    return 0;
}
