#include "pool/positions.h"

#include "base/clock.h"
#include "pgherd/records.h"

static const uint64_t FAR_INTERVAL_NS = 20 * MILLISECOND; /* between questions about one that is far behind */
static const uint64_t ANSWER_LOST_NS = SECOND;            /* as in an upgrade */

struct standby {
    struct herd_position position;
    uint64_t asked_ns;
    bool awaits_answer;
};

static struct standby *find(struct pools *pools, uint64_t backend_id)
{
    struct standby *all = (struct standby *)(void *)buffer_data(&pools->positions);
    for (size_t i = 0; i < buffer_size(&pools->positions) / sizeof *all; i++) {
        if (all[i].position.backend_id == backend_id)
            return &all[i];
    }
    return NULL;
}

static struct standby *obtain(struct pools *pools, uint64_t backend_id)
{
    struct standby unknown = {.position.backend_id = backend_id};
    if (find(pools, backend_id) == NULL)
        buffer_append(&pools->positions, &unknown, sizeof unknown);
    return find(pools, backend_id);
}

static void wake_waiters(struct pools *pools)
{
    timer_stop(&pools->process->loop, &pools->standby_timer);
    while (!list_is_empty(&pools->standby_waiters)) {
        struct waiter *waiter = CONTAINER_OF(list_take_first(&pools->standby_waiters), struct waiter, link);
        waiter->kind = WAIT_NONE;
        waiter->handlers->standby_moved(waiter);
    }
}

static void on_timer(struct timer *timer)
{
    wake_waiters(CONTAINER_OF(timer, struct pools, standby_timer));
}

void positions_init(struct pools *pools)
{
    list_init(&pools->standby_waiters);
    pools->standby_timer.expired = on_timer;
}

void positions_take(struct pools *pools, const struct record *order)
{
    struct herd_position position;
    record_read_body(order, &position, sizeof position);
    struct standby *standby = find(pools, position.backend_id);
    if (standby != NULL)
        *standby = (struct standby){.position = position, .asked_ns = standby->asked_ns};
    else if (position.backend_id == 0)
        buffer_release(&pools->positions);
    wake_waiters(pools);
}

const struct herd_position *positions_find(struct pools *pools, uint64_t backend_id)
{
    const struct standby *standby = find(pools, backend_id);
    return standby != NULL && standby->position.epoch != 0 ? &standby->position : NULL;
}

bool positions_is_blocker(struct pools *pools, uint64_t backend_id, uint32_t pid)
{
    const struct herd_position *position = positions_find(pools, backend_id);
    for (size_t i = 0; position != NULL && i < COUNT_OF(position->blockers); i++) {
        if (position->blockers[i] == pid)
            return true;
    }
    return false;
}

enum readiness positions_judge(struct pools *pools, uint64_t backend_id, const struct read_needs *needs)
{
    struct standby *standby = obtain(pools, backend_id);
    const struct herd_position *position = &standby->position;
    if (position->fresh_ns > needs->written_ns && position->verified_ns > needs->connected_ns &&
        (position->fresh_ns > needs->seen_ns || position->epoch == needs->seen_epoch))
        return STANDBY_READY;

    uint64_t now_ns = pools->process->loop.now_ns;
    bool is_far = position->behind_ns > needs->patience_ns;
    uint64_t pause_ns = standby->awaits_answer ? ANSWER_LOST_NS : is_far ? FAR_INTERVAL_NS : 0;
    if (now_ns >= standby->asked_ns + pause_ns) {
        standby->position.behind_ns = standby->awaits_answer ? UINT64_MAX : position->behind_ns;
        standby->asked_ns = now_ns;
        standby->awaits_answer = true;
        mailbox_post_token(&pools->process->supervisor, HERD_EVENT_POSITION_WANTED, backend_id);
    }
    return is_far || now_ns > standby->asked_ns + needs->patience_ns ? STANDBY_FAR : STANDBY_NEAR;
}

void positions_await(struct pools *pools, struct waiter *waiter, uint64_t until_ns)
{
    struct loop *loop = &pools->process->loop;
    waiter->kind = WAIT_STANDBY;
    list_append(&pools->standby_waiters, &waiter->link);
    timer_ring_by(loop, &pools->standby_timer, size_min(until_ns, loop->now_ns + FAR_INTERVAL_NS));
}
