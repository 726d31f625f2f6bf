#include "pool/leases.h"

#include "base/clock.h"
#include "pool/demand.h"
#include "pool/lending.h"
#include "pool/opening.h"
#include "pool/pins.h"
#include "pool/queue.h"
#include "pool/startup_responses.h"
#include "pool/turns.h"

static const uint64_t FULL_LASTS_NS = 600 * MILLISECOND;

static struct server *find_server(struct pool *pool, uint64_t lease_id)
{
    LIST_EACH (link, &pool->servers) {
        struct server *server = CONTAINER_OF(link, struct server, link);
        if (server->lease.id == lease_id)
            return server;
    }
    return NULL;
}

static void send_back(struct pools *pools, uint16_t type, struct herd_lease lease, struct bytes tail)
{
    lease.flags &= HERD_LEASE_TLS | HERD_LEASE_RELAYED;
    mailbox_send(pools->keeper, &(struct record){.type = type, .body = BODY_OF(lease), .tail = tail});
}

static void give_up(struct pools *pools, const struct herd_lease *lease)
{
    send_back(pools, HERD_LEASE_CLOSED, *lease, (struct bytes){0});
}

static void adopt(struct pool *pool, const struct herd_lease *lease, struct bytes session, int fd)
{
    struct server *server = server_receive(pool, lease, session, fd);
    if (server == NULL)
        return;
    pool->entry->counters.handovers++;
    pool->pools->process->slot->handovers++;
    startup_responses_note_defaults(pool, &server->session, lease->opened_ns);
    queue_add_server(server);
}

static void take_back(struct server *server, struct bytes session)
{
    if (lending_take_back(server, session))
        queue_add_server(server);
    else
        server_close(server, 0);
}

static void take_server(struct pool *pool, const struct herd_lease *lease, struct record *record)
{
    struct server *lent = find_server(pool, lease->id);
    if (lent != NULL && lent->state == SERVER_LENT && record->fd_count == 0)
        take_back(lent, record->tail);
    else if (record->fd_count > 0)
        adopt(pool, lease, record->tail, record_take_fd(record, 0));
    else
        give_up(pool->pools, lease);
}

static void take_grant(struct pool *pool, const struct herd_lease *lease, struct record *record)
{
    if (pool->demanded > 0)
        pool->demanded--;
    if ((lease->flags & HERD_LEASE_RECALLED) && pool->recall.next == 0)
        pool->recall.next = 1;
    if (record->type == HERD_LEASE_GRANT_SERVER)
        take_server(pool, lease, record);
    else if (pool->pools->leaving || !pool->rules.routed)
        give_up(pool->pools, lease);
    else
        opening_start(pool, lease);
    demand_review(pool);
}

static void retire(struct pool *pool, const struct herd_lease *lease)
{
    struct server *server = find_server(pool, lease->id);
    if (server == NULL)
        return;
    if (server->state == SERVER_LENT) {
        /* Without the flag it has crossed a RETURN, and the connection may be in use elsewhere. */
        if (lease->flags & HERD_LEASE_LENT)
            server_forget(server);
        return;
    }
    server->must_close = true;
    if (server->state != SERVER_HELD)
        server_close(server, 0);
    else if (server->rest != REST_NONE)
        server->holder_wake(server->holder);
}

static void hear_of_failed_login(struct pool *pool, struct bytes news)
{
    struct reader reader = reader_of(news);
    struct bytes error = read_bytes(&reader, news.size - 1);
    enum connect_outcome outcome = read_u8(&reader);
    if (!reader.failed)
        queue_login_failed(pool, outcome, error);
}

void leases_handle(struct pools *pools, struct record *record)
{
    /* Every body begins with the pool's key. */
    struct herd_lease lease;
    record_read_body(record, &lease, sizeof lease);
    struct pool *pool = pools_find(pools, &lease.pool);
    if (record->type == HERD_LEASE_GRANT_TURNS) {
        struct herd_turn_grant grant;
        record_read_body(record, &grant, sizeof grant);
        turns_granted(pools, pool, &grant);
        return;
    }
    if (pool == NULL) {
        if (record->type == HERD_LEASE_GRANT_SERVER && record->fd_count > 0)
            send_back(pools, HERD_LEASE_RETURN, lease, record->tail);
        else if (record->type == HERD_LEASE_GRANT_SERVER || record->type == HERD_LEASE_GRANT_BUDGET)
            give_up(pools, &lease);
        return;
    }
    switch (record->type) {
    case HERD_LEASE_GRANT_BUDGET:
    case HERD_LEASE_GRANT_SERVER:
        take_grant(pool, &lease, record);
        break;
    case HERD_LEASE_RECALL:
        record_read_body(record, &pool->recall, sizeof pool->recall);
        queue_serve(pool);
        break;
    case HERD_LEASE_FULL:
        pool->full_until_ns = pool_now(pool) + FULL_LASTS_NS;
        record_read_body(record, &pool->full, sizeof pool->full);
        queue_serve(pool);
        break;
    case HERD_LEASE_DIVIDED:
    case HERD_LEASE_UNDIVIDED:
        pool->is_divided = record->type == HERD_LEASE_DIVIDED;
        queue_follow_metering(pool);
        if (pool->is_divided) {
            turns_declare(pool);
            mailbox_post(pools->keeper, HERD_LEASE_METERING, BODY_OF(lease));
        }
        break;
    case HERD_LEASE_OFFER:
        /* No other comes until this one is answered, and by the next demand a client may be waiting again. */
        if (demand_wanted(pool) > 0)
            mailbox_post(pools->keeper, HERD_LEASE_CLAIM, BODY_OF(lease));
        else
            demand_send(pool);
        break;
    case HERD_LEASE_RETIRE:
        retire(pool, &lease);
        break;
    case HERD_LEASE_GRANT_PIN:
        pins_granted(pool);
        break;
    case HERD_LEASE_MEMO:
        startup_responses_answered(pool, record->tail);
        break;
    case HERD_LEASE_LOGIN_FAILED:
        hear_of_failed_login(pool, record->tail);
        break;
    default:
        break;
    }
}

void leases_keeper_lost(struct pools *pools)
{
    pools->turn_serial = 0;
    LIST_EACH (link, &pools->all) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        pool->recall = (struct herd_recall){0};
        pool->pins.granted = 0;
        pool->is_divided = false;
        queue_follow_metering(pool);
        while (!list_is_empty(&pool->startup_waiters))
            startup_responses_answered(pool, (struct bytes){0});
    }
}

static void declare_server(struct server *server)
{
    struct herd_lease lease = server->lease;
    int fd = server->attempt != NULL ? server->connecting_fd : server->stream.watch.fd;
    if (server->state == SERVER_LENT) {
        lease.flags |= HERD_LEASE_LENT;
        fd = lending_socket(server);
    }
    struct record record = {
        .type = HERD_LEASE_HOLDING, .body = BODY_OF(lease), .fds = {fd}, .fd_count = fd >= 0};
    mailbox_send(server->pool->pools->keeper, &record);
}

void leases_declare(struct pools *pools)
{
    LIST_EACH (link, &pools->all) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        LIST_EACH (server_link, &pool->servers)
            declare_server(CONTAINER_OF(server_link, struct server, link));
        if (pool->pins.held > 0 || pool->pins.wanted > 0)
            pins_declare(pool);
        turns_declare(pool);
    }
    mailbox_post(pools->keeper, HERD_LEASE_DECLARED, (struct bytes){0});

    LIST_EACH (link, &pools->all) {
        struct pool *pool = CONTAINER_OF(link, struct pool, link);
        demand_send(pool);
        startup_responses_declare(pool);
        LIST_EACH (server_link, &pool->servers) {
            struct server *server = CONTAINER_OF(server_link, struct server, link);
            if (server->state == SERVER_LENT && pools->leaving)
                lending_reclaim(server);
        }
    }
}
