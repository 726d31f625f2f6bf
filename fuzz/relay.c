/* A whole worker after login: an input plays two clients and the servers of their pool. The keeper and the
 * supervisor are played here. Unless a server has spoken out of turn, no client may get the other's reply;
 * and when all have left, the worker must hold nothing. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "model_server.h"
#include "pgherd/board_reader.h"
#include "protocol/startup.h"
#include "protocol/writer.h"
#include "relay/client.h"
#include "rig.h"
#include "target.h"
#include "worker/orders.h"
#include "worker/retirement.h"

enum verb {
    CLIENT_CONNECTS,
    CLIENT_SENDS,
    CLIENT_LEAVES,
    SERVER_ANSWERS,
    SERVER_SENDS,
    SERVER_LEAVES,
    TIME_PASSES,
    OPERATOR_ACTS
};

enum {
    CLIENTS = 2,
    SERVERS = 4,
    LEASES = 2
};

/* As in fuzz/snapshots.py. */
static const char *const DATABASES[] = {"carry", "session", "statement", "pin", "reject", "tight", "eager"};

static struct worker worker;
static struct mailbox supervisor;
static struct mailbox keeper;
static int listener;
static int clients[CLIENTS] = {-1, -1};
static struct model_server servers[SERVERS] = {{.fd = -1}, {.fd = -1}, {.fd = -1}, {.fd = -1}};
static bool servers_are_honest;
static struct herd_demand demand;
static int leases;
static uint64_t last_lease;
static acceptor_handler *on_accepted;

/* Connections are handed to on_accepted() from here. */
struct acceptor *acceptor_create(struct process *process, acceptor_handler *accepted, void *context)
{
    (void)process;
    on_accepted = accepted;
    return context;
}

void acceptor_handle(struct acceptor *acceptor, struct record *record)
{
    (void)acceptor;
    (void)record;
}

#define DO_NOTHING(name)                                                                                     \
    void name(struct acceptor *acceptor)                                                                     \
    {                                                                                                        \
        (void)acceptor;                                                                                      \
    }
DO_NOTHING(acceptor_configure)
DO_NOTHING(acceptor_client_adopted)
DO_NOTHING(acceptor_client_left)
DO_NOTHING(acceptor_stop)

static void keeper_hears(struct mailbox *mailbox, struct record *record)
{
    struct herd_pins pins;
    record_read_body(record, &pins, sizeof pins);
    if (record->type == HERD_LEASE_DEMAND)
        record_read_body(record, &demand, sizeof demand);
    else if (record->type == HERD_LEASE_CLOSED || record->type == HERD_LEASE_RETURN)
        assert(leases-- > 0);
    else if (record->type == HERD_LEASE_FIND_MEMO)
        mailbox_post(mailbox, HERD_LEASE_MEMO, record->body);
    else if (record->type == HERD_LEASE_CANCEL)
        mailbox_post(mailbox, HERD_LEASE_CANCEL_ANSWERED, record->body);
    else if (record->type == HERD_LEASE_PINS && pins.wanted > 0 && pins.held == 0)
        mailbox_post(mailbox, HERD_LEASE_GRANT_PIN, BODY_OF(pins.pool));

    for (; demand.wanted > 0 && leases < LEASES; demand.wanted--, leases++) {
        struct herd_lease lease = {.pool = demand.pool, .id = ++last_lease};
        mailbox_post(mailbox, HERD_LEASE_GRANT_BUDGET, BODY_OF(lease));
    }
}

static void supervisor_hears(struct mailbox *mailbox, struct record *record)
{
    if (record->type != HERD_EVENT_CLIENT_MOVING)
        return;
    record->type = HERD_ORDER_ADOPT_CLIENT;
    mailbox_send(mailbox, record);
}

static void never_ends(struct mailbox *mailbox)
{
    assert(mailbox == NULL);
}

static void open_mailbox(struct mailbox *mailbox, void (*received)(struct mailbox *, struct record *),
                         int end)
{
    mailbox_init(mailbox, &worker.process.loop, received, never_ends);
    assert(mailbox_open(mailbox, end));
}

static void check_replies(int index)
{
    static uint8_t replies[BUFFER_LARGE];
    char foreign[] = MARK_TEXT "?";
    foreign[sizeof foreign - 2] = (char)(MARK + CLIENTS - index);
    ssize_t size = clients[index] >= 0 ? recv(clients[index], replies, sizeof replies, 0) : 0;
    assert(size <= 0 || !servers_are_honest ||
           memmem(replies, (size_t)size, foreign, strlen(foreign)) == NULL);
}

static void attend_peers(void)
{
    for (int fd = -1; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        int vacant = 0;
        while (vacant < SERVERS - 1 && servers[vacant].fd >= 0)
            vacant++;
        model_open(&servers[vacant], fd);
    }
    for (int i = 0; i < SERVERS; i++)
        model_listen(&servers[i]);
    for (int i = 0; i < CLIENTS; i++)
        check_replies(i);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    int orders[2];
    int grants[2];
    assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, orders) == 0 &&
           socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, grants) == 0);
    rig_seed_random(1);
    retirement_init(&worker);
    assert(process_start(&worker.process, 1, orders[0], herd_board_create(), orders_take, never_ends));
    rig_discard_log();
    mailbox_init(&worker.keeper, &worker.process.loop, orders_take_from_keeper, never_ends);
    open_mailbox(&supervisor, supervisor_hears, orders[1]);
    open_mailbox(&keeper, keeper_hears, grants[1]);

    int snapshot = rig_open_snapshot("relay");
    listener = rig_listen_as_backends(snapshot);
    mailbox_send(&supervisor,
                 &(struct record){.type = HERD_ORDER_SETTINGS, .fds = {snapshot}, .fd_count = 1});
    mailbox_send(&supervisor, &(struct record){.type = HERD_ORDER_KEEPER, .fds = {grants[0]}, .fd_count = 1});
    rig_settle(&worker.process.loop, attend_peers);
    return 0;
}

/* With every byte that could be a mark replaced by `mark`. */
static struct buffer marked(struct bytes data, uint8_t mark)
{
    struct buffer copy = {0};
    for (size_t i = 0; i < data.size; i++)
        write_u8(&copy, data.data[i] > MARK && data.data[i] <= MARK + CLIENTS ? mark : data.data[i]);
    return copy;
}

static void connect_client(int index, const char *database, struct bytes parameters)
{
    on_accepted(&worker, rig_connect(&clients[index]), &(struct herd_peer){.family = AF_UNIX});
    struct buffer packet = {0};
    size_t mark = message_begin(&packet, 0);
    write_u32(&packet, PROTOCOL_3_0 | (uint32_t)index * 2);
    write_bytes(&packet, parameters);
    write_text(&packet, "user");
    write_text(&packet, "app");
    write_text(&packet, "database");
    write_text(&packet, database);
    write_u8(&packet, 0);
    message_end(&packet, mark);
    rig_send(clients[index], buffer_bytes(&packet));
    buffer_release(&packet);
}

static void act_as_operator(unsigned choice)
{
    static const uint16_t ORDERS[] = {HERD_ORDER_CANCEL, HERD_ORDER_DISCONNECT, HERD_ORDER_SHED_CLIENTS};
    struct link *listed = &worker.relay.clients;
    if (list_is_empty(listed))
        return;
    const struct client *client =
        CONTAINER_OF(choice % 2 ? listed->previous : listed->next, struct client, link);
    uint16_t order = ORDERS[choice / 2 % COUNT_OF(ORDERS)];
    mailbox_post_token(&supervisor, order, order == HERD_ORDER_SHED_CLIENTS ? 1 : client->entry->id);
}

static void play(const struct move *move, const char *database)
{
    int index = (int)(move->argument % CLIENTS);
    struct model_server *server = &servers[index];
    bool is_clients = move->verb == CLIENT_CONNECTS || move->verb == CLIENT_SENDS;
    struct buffer data = marked(move->data, is_clients ? (uint8_t)(MARK + 1 + index) : '?');
    switch ((enum verb)move->verb) {
    case CLIENT_CONNECTS:
        connect_client(index, database, buffer_bytes(&data));
        break;
    case CLIENT_SENDS:
        rig_send(clients[index], buffer_bytes(&data));
        break;
    case CLIENT_LEAVES:
        rig_hang_up(&clients[index]);
        break;
    case SERVER_ANSWERS:
        model_answer(server, (struct model_manner){.fails = (move->argument & 2) != 0,
                                                   .stops_after_one = (move->argument & 4) != 0,
                                                   .status = "\0ITE"[move->argument / 8],
                                                   .result = buffer_bytes(&data)});
        break;
    case SERVER_SENDS:
        servers_are_honest = false;
        rig_send(server->fd, buffer_bytes(&data));
        break;
    case SERVER_LEAVES:
        model_close(server);
        break;
    case TIME_PASSES:
        rig_pass_time(MILLISECOND << move->argument % 22);
        break;
    case OPERATOR_ACTS:
        act_as_operator(move->argument);
        break;
    }
    buffer_release(&data);
    rig_settle(&worker.process.loop, attend_peers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader script = reader_of((struct bytes){data, size});
    const char *database = DATABASES[read_u8(&script) % COUNT_OF(DATABASES)];
    servers_are_honest = true;
    for (struct move move; rig_next_move(&script, &move);)
        play(&move, database);

    /* A client that has sent Terminate is served to its end, which may take one server after another. */
    for (int i = 0; i < CLIENTS; i++)
        rig_hang_up(&clients[i]);
    for (int round = 0; round < 2 || (round < 1000 && (worker.connections > 0 || leases > 0)); round++) {
        for (int i = 0; i < SERVERS; i++)
            model_close(&servers[i]);
        play(&(struct move){.verb = TIME_PASSES, .argument = 21}, database);
    }
    assert(worker.connections == 0 && worker.relay.assignments == 0 && leases == 0);
    assert(worker.relay.pools.connections == 0 && worker.process.slot->waiting == 0 &&
           worker.process.slot->pinned == 0);
    return 0;
}
