/* The authenticator's interface to the worker, and the limits on connections that have not logged in. */
#include "auth/authenticator.h"

#include "auth/pending_login.h"
#include "auth/quota.h"
#include "base/clock.h"
#include "credentials/roles.h"
#include "tls/context.h"

/* How long a login may take while the pooler is full, and so keeps another client out; or is stopping. */
static const uint64_t CROWDED_TIMEOUT_NS = 5 * SECOND;
static const uint64_t DRAINING_TIMEOUT_NS = 1 * SECOND;
static const uint64_t CROWD_CHECK_NS = 1 * SECOND;

static struct pending_login *oldest(struct authenticator *authenticator)
{
    return list_is_empty(&authenticator->pending)
               ? NULL
               : CONTAINER_OF(authenticator->pending.next, struct pending_login, link);
}

static uint64_t login_timeout_ns(const struct authenticator *authenticator)
{
    uint64_t timeout_ns = authenticator->process->settings->login.login_timeout_ns;
    if (authenticator->draining)
        return DRAINING_TIMEOUT_NS;
    return timeout_ns > 0 ? timeout_ns : UINT64_MAX / 2;
}

static uint64_t crowded_timeout_ns(const struct authenticator *authenticator)
{
    uint64_t half_ns = login_timeout_ns(authenticator) / 2;
    return half_ns < CROWDED_TIMEOUT_NS ? half_ns : CROWDED_TIMEOUT_NS;
}

/* While a worker may yet be started, a slow login is in nobody's way. */
static bool pooler_is_full(struct process *process)
{
    uint64_t clients = 0;
    uint32_t full_workers = 0;
    for (uint32_t index = HERD_KEEPER_SLOT + 1; index < board_slots_used(process->board); index++) {
        const struct herd_slot *slot = board_slot(process->board, index);
        clients += slot->state != HERD_WORKER_ABSENT ? slot->clients : 0;
        full_workers += slot->state == HERD_WORKER_FULL;
    }
    uint32_t max_clients = process->settings->accept.max_clients;
    return full_workers >= process->settings->accept.max_workers ||
           (max_clients > 0 && clients >= max_clients);
}

static void evict(struct pending_login *login, const char *cause)
{
    login->authenticator->process->slot->login.evictions++;
    login_refuse(login, (struct refusal){"53300", .cause = cause},
                 "sorry, too many clients are waiting to log in");
    login->resume(login);
}

/* One timer serves all. It is left to ring for nothing, which costs less than moving it at every login. */
static void schedule_sweep(struct authenticator *authenticator)
{
    struct pending_login *first = oldest(authenticator);
    if (first == NULL)
        return;
    struct loop *loop = &authenticator->process->loop;
    uint64_t late_ns = first->since_ns + login_timeout_ns(authenticator);
    uint64_t crowding_ns = first->since_ns + crowded_timeout_ns(authenticator);
    if (crowding_ns <= loop->now_ns)
        crowding_ns = loop->now_ns + CROWD_CHECK_NS;
    timer_start(loop, &authenticator->sweep, late_ns < crowding_ns ? late_ns : crowding_ns);
}

static void on_sweep(struct timer *timer)
{
    struct authenticator *authenticator = CONTAINER_OF(timer, struct authenticator, sweep);
    uint64_t now_ns = authenticator->process->loop.now_ns;
    struct pending_login *first = oldest(authenticator);
    for (; first != NULL && now_ns - first->since_ns >= login_timeout_ns(authenticator);
         first = oldest(authenticator)) {
        login_refuse(first, (struct refusal){"57014", .cause = "it took longer than limits.login_timeout"},
                     "canceling authentication due to timeout");
        first->resume(first);
    }
    uint64_t crowded_ns = crowded_timeout_ns(authenticator);
    if (first != NULL && now_ns - first->since_ns >= crowded_ns && !authenticator->draining &&
        pooler_is_full(authenticator->process)) {
        for (; first != NULL && now_ns - first->since_ns >= crowded_ns; first = oldest(authenticator))
            evict(first, "it was slow to, and the pooler is full");
    }
    schedule_sweep(authenticator);
}

struct authenticator *authenticator_create(struct connector *connector,
                                           const struct authenticator_handlers *handlers, void *context)
{
    struct authenticator *authenticator = memory_zeroed(sizeof *authenticator);
    struct process *process = connector->process;
    authenticator->process = process;
    authenticator->connector = connector;
    authenticator->handlers = handlers;
    authenticator->context = context;
    authenticator->sweep.expired = on_sweep;
    list_init(&authenticator->pending);
    list_init(&authenticator->tls_contexts);
    list_init(&authenticator->check_queue);
    roles_init(&authenticator->roles);
    quota_settle(process); /* the slot's last worker may have died with a claim */
    return authenticator;
}

void authenticator_configure(struct authenticator *authenticator)
{
    tls_contexts_prune(&authenticator->tls_contexts, authenticator->process->settings);
    timer_stop(&authenticator->process->loop,
               &authenticator->sweep); /* it may be set by a longer limit than the new one */
    schedule_sweep(authenticator);
}

void authenticator_handle(struct authenticator *authenticator, struct record *record)
{
    if (record->type != HERD_LOGIN_GUESS_TABLE)
        questions_take_answer(&authenticator->connector->questions, record);
    else if (record->fd_count > 0)
        guesses_attach(&authenticator->guesses, record->fds[0]);
}

void authenticator_enter(struct authenticator *authenticator, int fd, const struct herd_peer *peer)
{
    struct pending_login *login = login_create(authenticator, fd, peer);
    if (login == NULL) {
        authenticator->handlers->turned_away(authenticator->context);
        return;
    }
    if (!timer_is_running(&authenticator->sweep) || authenticator->draining)
        schedule_sweep(authenticator);
    uint32_t limit = authenticator->process->settings->login.max_pending_logins;
    while (limit > 0 && authenticator->pending_count > limit)
        evict(oldest(authenticator), "limits.max_pending_logins is reached, and it was the oldest");
    login->stream.ready(&login->stream);
}

void authenticator_drain(struct authenticator *authenticator)
{
    authenticator->draining = true;
    /* Each goes to the back as it is seen, since ending one calls handlers that may change the list. */
    for (uint32_t left = authenticator->pending_count; left > 0 && oldest(authenticator) != NULL; left--) {
        struct pending_login *login = oldest(authenticator);
        list_remove(&login->link);
        list_append(&authenticator->pending, &login->link);
        struct stream *stream = &login->stream;
        if (login->names.user[0] != '\0') {
            login_refuse_if_closed(login);
        } else if (!login->has_spoken) {
            stream->readable = true;
            if (!stream_fill(stream, BUFFER_SMALL))
                login_go_to(login, STEP_OVER);
        }
        login->resume(login);
    }
    schedule_sweep(authenticator);
}
