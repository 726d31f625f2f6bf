/* The gate's face to the worker, and the limits on connections that have not logged in. */
#include "base/clock.h"
#include "login/arrival.h"
#include "login/quota.h"
#include "login/roles.h"
#include "login/tls_context.h"

/* How long a login may take while the pooler is full, and so keeps another client out; or is stopping. */
static const uint64_t CROWDED_TIMEOUT_NS = 5 * SECOND;
static const uint64_t DRAINING_TIMEOUT_NS = 1 * SECOND;
static const uint64_t CROWD_CHECK_NS = 1 * SECOND;

static struct arrival *oldest(struct gate *gate)
{
    return list_is_empty(&gate->arrivals) ? NULL : CONTAINER_OF(gate->arrivals.next, struct arrival, link);
}

static uint64_t login_timeout_ns(const struct gate *gate)
{
    uint64_t timeout_ns = gate->process->settings->login.login_timeout_ns;
    if (gate->draining)
        return DRAINING_TIMEOUT_NS;
    return timeout_ns > 0 ? timeout_ns : UINT64_MAX / 2;
}

static uint64_t crowded_timeout_ns(const struct gate *gate)
{
    uint64_t half_ns = login_timeout_ns(gate) / 2;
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

static void evict(struct arrival *arrival, const char *cause)
{
    arrival->gate->process->slot->login.evictions++;
    arrival_refuse(arrival, (struct refusal){"53300", .cause = cause},
                   "sorry, too many clients are waiting to log in");
    arrival_run(arrival);
}

/* One timer serves all. It is left to ring for nothing, which costs less than moving it at every login. */
static void schedule_sweep(struct gate *gate)
{
    struct arrival *first = oldest(gate);
    if (first == NULL)
        return;
    struct loop *loop = &gate->process->loop;
    uint64_t late_ns = first->since_ns + login_timeout_ns(gate);
    uint64_t crowding_ns = first->since_ns + crowded_timeout_ns(gate);
    if (crowding_ns <= loop->now_ns)
        crowding_ns = loop->now_ns + CROWD_CHECK_NS;
    timer_start(loop, &gate->sweep, late_ns < crowding_ns ? late_ns : crowding_ns);
}

static void on_sweep(struct timer *timer)
{
    struct gate *gate = CONTAINER_OF(timer, struct gate, sweep);
    uint64_t now_ns = gate->process->loop.now_ns;
    struct arrival *first = oldest(gate);
    for (; first != NULL && now_ns - first->since_ns >= login_timeout_ns(gate); first = oldest(gate)) {
        arrival_refuse(first, (struct refusal){"57014", .cause = "it took longer than limits.login_timeout"},
                       "canceling authentication due to timeout");
        arrival_run(first);
    }
    uint64_t crowded_ns = crowded_timeout_ns(gate);
    if (first != NULL && now_ns - first->since_ns >= crowded_ns && !gate->draining &&
        pooler_is_full(gate->process)) {
        for (; first != NULL && now_ns - first->since_ns >= crowded_ns; first = oldest(gate))
            evict(first, "it was slow to, and the pooler is full");
    }
    schedule_sweep(gate);
}

struct gate *gate_create(struct process *process, const struct gate_handlers *handlers, void *context)
{
    struct gate *gate = memory_zeroed(sizeof *gate);
    gate->process = process;
    gate->handlers = handlers;
    gate->context = context;
    gate->sweep.expired = on_sweep;
    gate->questions.process = process;
    list_init(&gate->arrivals);
    list_init(&gate->tls_contexts);
    list_init(&gate->trial_queue);
    keyring_init(&gate->keyring, &gate->questions);
    roles_init(&gate->roles);
    quota_settle(process); /* the slot's last worker may have died with a claim */
    return gate;
}

void gate_configure(struct gate *gate)
{
    tls_contexts_prune(&gate->tls_contexts, gate->process->settings);
    timer_stop(&gate->process->loop, &gate->sweep); /* it may be set by a longer limit than the new one */
    schedule_sweep(gate);
}

void gate_handle(struct gate *gate, struct record *record)
{
    if (record->type != HERD_LOGIN_GUESS_TABLE)
        questions_take_answer(&gate->questions, record);
    else if (record->fd_count > 0)
        guesses_attach(&gate->guesses, record->fds[0]);
}

void gate_enter(struct gate *gate, int fd, const struct herd_peer *peer)
{
    struct arrival *arrival = arrival_create(gate, fd, peer);
    if (arrival == NULL) {
        gate->handlers->turned_away(gate->context);
        return;
    }
    if (!timer_is_running(&gate->sweep) || gate->draining)
        schedule_sweep(gate);
    uint32_t limit = gate->process->settings->login.max_strangers;
    while (limit > 0 && gate->arrival_count > limit)
        evict(oldest(gate), "limits.max_pending_logins is reached, and it was the oldest");
    /* Its first packet is nearly always there, and waiting to be told so would cost a turn. */
    arrival->stream.readable = true;
    arrival->stream.ready(&arrival->stream);
}

void gate_drain(struct gate *gate)
{
    gate->draining = true;
    /* Each goes to the back as it is seen, since ending one calls handlers that may change the list. */
    for (uint32_t left = gate->arrival_count; left > 0 && oldest(gate) != NULL; left--) {
        struct arrival *arrival = oldest(gate);
        list_remove(&arrival->link);
        list_append(&gate->arrivals, &arrival->link);
        struct stream *stream = &arrival->stream;
        if (arrival->names.user[0] != '\0') {
            opening_refuse_if_closed(arrival);
        } else if (!arrival->has_spoken) {
            stream->readable = true;
            if (!stream_fill(stream, BUFFER_SMALL))
                arrival_go_to(arrival, STEP_OVER);
        }
        arrival_run(arrival);
    }
    schedule_sweep(gate);
}

void gate_export_keys(struct gate *gate, const char *user, struct buffer *out)
{
    keyring_export(&gate->keyring, user, out);
}

void gate_import_keys(struct gate *gate, const char *user, struct bytes keys)
{
    keyring_import(&gate->keyring, user, keys);
}
