#include "relay/pid_requests.h"

#include <stdlib.h>

#include "base/clock.h"
#include "pool/pools.h"
#include "pool/queue.h"
#include "relay/routing.h"
#include "session/edits.h"
#include "session/pids.h"

static const uint64_t KEEP_NS = SECOND;
static const uint64_t POLL_NS = MILLISECOND;
static const uint64_t FIND_WITHIN_NS = 1800 * MILLISECOND; /* the keeper waits for 2 s */
static const uint64_t ANSWER_WITHIN_NS = 3 * SECOND;       /* and may die */

static bool is_known_as(const struct client *client, uint32_t pid)
{
    return client->entry->pid == pid || client->session.told_pid == pid;
}

/* The asker's side. A ticket is its own process id and a serial number. */

static void ask(struct client *client, struct pid_mapping *mapping)
{
    struct herd_cancel question = {.ticket = client->pending->pid_ticket,
                                   .pid = mapping->known,
                                   .backend_id = client->pool->key.backend_id};
    mapping->is_settled = is_known_as(client, mapping->known) ||
                          !mailbox_post(client->relay->pools.keeper, HERD_LEASE_CANCEL, BODY_OF(question));
}

bool pid_requests_resolve(struct client *client, const struct request *request)
{
    struct assignment *assignment = client->assignment;
    struct pending *pending = client->pending;
    if (!request->is_whole)
        return true;
    if (pending->pid_ticket == 0) {
        pending->pid_ticket = ++client->relay->serial << 32 | client->entry->pid;
        pending->pids_asked_ns = client_now(client);
        edits_find_pids(&assignment->session, request);
        for (size_t i = 0; i < pids_count(&pending->progress); i++)
            ask(client, &pids_of(&pending->progress)[i]);
    }
    bool is_settled = true;
    for (size_t i = 0; i < pids_count(&pending->progress); i++) {
        struct pid_mapping *mapping = &pids_of(&pending->progress)[i];
        if (is_known_as(client, mapping->known))
            mapping->real = assignment->server->lease.server_pid;
        is_settled &= mapping->is_settled;
    }
    if (is_settled || client_now(client) >= pending->pids_asked_ns + ANSWER_WITHIN_NS)
        return true;
    timer_ring_by(pool_loop(client->pool), &assignment->timer, pending->pids_asked_ns + ANSWER_WITHIN_NS);
    return false;
}

static void take_answer(struct relay *relay, const struct herd_cancel *answer)
{
    TABLE_EACH_MATCH (node, &relay->by_pid, (uint32_t)answer->ticket) {
        struct client *client = CONTAINER_OF(node, struct client, by_pid);
        struct progress *progress = &client->pending->progress;
        for (size_t i = 0; i < pids_count(progress) && client->pending->pid_ticket == answer->ticket; i++) {
            if (pids_of(progress)[i].known == answer->pid)
                pids_of(progress)[i] = (struct pid_mapping){answer->pid, answer->server_pid, true};
        }
        client_wake(client);
    }
}

/* The side of the client that is asked about. */

struct search {
    struct relay *relay;
    struct pool *pool; /* joined */
    uint32_t client_pid;
    struct herd_cancel question;
    struct waiter waiter;
    struct timer timer;
    uint64_t deadline_ns;
};

static struct client *client_anywhere(const struct search *search)
{
    struct table_node *node = table_find(&search->relay->by_pid, search->client_pid);
    return node != NULL ? CONTAINER_OF(node, struct client, by_pid) : NULL;
}

static struct client *client_of(const struct search *search)
{
    struct client *client = client_anywhere(search);
    return client != NULL && client->pool == search->pool ? client : NULL;
}

static void answer(struct relay *relay, struct herd_cancel question, uint32_t server_pid)
{
    question.server_pid = server_pid;
    mailbox_post(relay->pools.keeper, HERD_LEASE_CANCEL_DONE, BODY_OF(question));
}

static void hold(struct assignment *assignment)
{
    struct server *server = assignment->server;
    server->session.residue |= RESIDUE_LASTING | RESIDUE_NAMED;
    server->kept_until_ns = pool_now(server->pool) + KEEP_NS;
    assignment_wake(assignment);
}

static void on_served(struct waiter *waiter, struct server *server)
{
    struct client *client = client_of(CONTAINER_OF(waiter, struct search, waiter));
    if (client == NULL || client->assignment != NULL || client->waiter.kind > WAIT_TURN) {
        queue_release(server);
        return;
    }
    if (client->waiter.kind != WAIT_NONE) { /* out of turn, if need be: it may be about to be cancelled */
        queue_withdraw(client->pool, &client->waiter);
        assignment_begin(client, server);
        client_wake(client);
    } else {
        assignment_attach(client, server);
        sequence_values_leave_server(&client->session.sequences);
    }
    hold(client->assignment);
}

static void on_refused(struct waiter *waiter, struct bytes error)
{
    (void)error;
    CONTAINER_OF(waiter, struct search, waiter)->deadline_ns = 0;
}

static void on_news(struct waiter *waiter)
{
    (void)waiter;
}

static void look(struct timer *timer)
{
    struct search *search = CONTAINER_OF(timer, struct search, timer);
    struct pool *pool = search->pool;
    struct client *client = client_of(search);
    bool is_late = pool_now(pool) >= search->deadline_ns;
    if (client != NULL && client->assignment == NULL && search->waiter.kind == WAIT_NONE && !is_late) {
        /* Just ahead of the client, if that is waiting itself. */
        search->waiter.since_ns =
            client->waiter.kind == WAIT_SERVER ? client->waiter.since_ns - 1 : pool_now(pool);
        struct server *server = queue_take(pool, &search->waiter);
        if (server != NULL)
            on_served(&search->waiter, server);
    }
    struct assignment *assignment = client != NULL ? client->assignment : NULL;
    bool is_found = assignment != NULL && !assignment->server->is_reopening;
    if (is_found)
        hold(assignment);
    bool is_ready = is_found && (assignment->used || assignment->session.replay.has_succeeded);
    bool is_coming = client == NULL && client_anywhere(search) != NULL && client_anywhere(search)->misrouted;
    if ((client != NULL || is_coming) && !is_ready && !is_late) {
        timer_start(pool_loop(pool), timer, pool_now(pool) + POLL_NS);
        return;
    }
    answer(search->relay, search->question, is_found ? assignment->server->lease.server_pid : 0);
    queue_withdraw(pool, &search->waiter);
    pool_part(pool);
    free(search);
}

/* One that reads on a standby is the primary's, for all that its id tells. */
static struct pool *home_of(struct client *client)
{
    if (!client->pool->rules.is_for_reads)
        return client->pool;
    struct herd_login_names names = client_names(client);
    return pools_choose(&client->relay->pools, &names);
}

static void take_question(struct relay *relay, const struct herd_cancel *question)
{
    static const struct waiter_handlers handlers = {on_served, on_refused, on_news, on_news,
                                                    on_news,   on_news,    on_news};
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        struct pool *pool = client->started && is_known_as(client, question->pid) ? home_of(client) : NULL;
        if (pool == NULL || pool->key.backend_id != question->backend_id)
            continue;
        routing_bring_back(client, client_now(client) + FIND_WITHIN_NS + KEEP_NS);
        struct search *search = memory_zeroed(sizeof *search);
        *search = (struct search){.relay = relay,
                                  .pool = pool,
                                  .client_pid = client->entry->pid,
                                  .question = *question,
                                  .waiter.handlers = &handlers,
                                  .timer.expired = look,
                                  .deadline_ns = client_now(client) + FIND_WITHIN_NS};
        pool_join(search->pool);
        look(&search->timer);
        return;
    }
    answer(relay, *question, 0);
}

bool pid_requests_take(struct relay *relay, const struct record *record)
{
    struct herd_cancel question;
    record_read_body(record, &question, sizeof question);
    if (question.backend_id == 0)
        return false;
    if (record->type == HERD_LEASE_CANCEL_CLIENT)
        take_question(relay, &question);
    else
        take_answer(relay, &question);
    return true;
}
