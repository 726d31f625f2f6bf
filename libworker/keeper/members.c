#include "keeper/members.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    NUDGES_MAX = 3,                                   /* a second apart */
    FIRST_SLOW_BUCKET = 23 - HERD_HISTOGRAM_FIRST_BIT /* times from 2^22 ns, which is 4 ms */
};

static void report(struct member *member, uint16_t event)
{
    mailbox_post_token(&member->keeper->process.supervisor, event, member->identity.slot);
}

static uint64_t last_turn(const struct member *member)
{
    return member->identity.off_board
               ? 0
               : board_slot(member->keeper->process.board, member->identity.slot)->turn_ns;
}

/* Stillness alone proves nothing: a worker sleeps while its client's query runs. So it is woken first. */
static void nudge(struct member *member)
{
    struct loop *loop = &member->keeper->process.loop;
    member->seen_turn_ns = last_turn(member);
    mailbox_post(&member->mailbox, HERD_LEASE_NUDGE, (struct bytes){0});
    timer_start(loop, &member->liveness_timer, loop->now_ns + SECOND);
}

static void on_liveness_timer(struct timer *timer)
{
    struct member *member = CONTAINER_OF(timer, struct member, liveness_timer);
    bool alive =
        member->identity.off_board ? !member->holder.awaited : last_turn(member) != member->seen_turn_ns;
    member->ignored_nudges = alive ? 0 : member->ignored_nudges + 1;
    if (member->ignored_nudges == NUDGES_MAX) {
        member->ignored_nudges = 0;
        report(member, HERD_EVENT_UNRESPONSIVE);
    }
    if (member->ignored_nudges > 0 || member->holder.awaited)
        nudge(member);
}

void member_check_on(struct member *member)
{
    if (!timer_is_running(&member->liveness_timer) && (!member->identity.off_board || member->holder.awaited))
        nudge(member);
}

struct member *member_create(struct keeper *keeper, struct herd_worker_identity identity)
{
    struct member *member = memory_zeroed(sizeof *member);
    member->keeper = keeper;
    member->identity = identity;
    member->identity.off_board |= identity.slot >= HERD_SLOTS;
    member->liveness_timer.expired = on_liveness_timer;
    list_append(&keeper->members, &member->link);
    keeper->member_count++;
    return member;
}

void member_free(struct member *member)
{
    timer_stop(&member->keeper->process.loop, &member->liveness_timer);
    member->keeper->member_count--;
    list_remove(&member->link);
    free(member);
}

void member_send(struct member *member, const struct record *record)
{
    errno = 0;
    if (mailbox_send(&member->mailbox, record) || errno == EPIPE || errno == ECONNRESET)
        return;
    /* The ledger and the worker now disagree, and only the worker's end sets that right. */
    LOG_ERROR("a record for the worker of slot %u was lost, so the worker will be replaced",
              member->identity.slot);
    report(member, HERD_EVENT_OUT_OF_STEP);
}

static bool is_entry_of(const struct herd_pool_entry *entry, const struct share *share)
{
    return entry->in_use && memcmp(&entry->key, &share->account->key, sizeof entry->key) == 0;
}

static struct sighting sighting_of(const struct herd_pool_entry *entry)
{
    struct sighting seen = {.clients = entry->clients,
                            .idle_servers = entry->idle_servers,
                            .kept_servers = entry->kept_servers,
                            .last_used_ns = entry->last_used_ns,
                            .waiting_since_ns = entry->waiting_since_ns,
                            .known = true};
    const uint64_t *buckets = entry->counters.transaction_time.buckets;
    for (int bucket = 0; bucket < HERD_HISTOGRAM_BUCKETS; bucket++)
        *(bucket < FIRST_SLOW_BUCKET ? &seen.pace.quick : &seen.pace.slow) += buckets[bucket];
    return seen;
}

/* NULL if the worker shows none. Otherwise the share's `board_hint` is its index. */
static const struct herd_pool_entry *entry_of(struct member *member, struct share *share)
{
    if (member->identity.off_board)
        return NULL;
    uint32_t count = 0;
    const struct herd_pool_entry *pools =
        board_pools(member->keeper->process.board, member->identity.slot, &count);
    for (uint32_t tried = 0; tried < count; tried++) {
        uint32_t index = (share->board_hint + tried) % count;
        if (is_entry_of(&pools[index], share)) {
            share->board_hint = index;
            return &pools[index];
        }
    }
    return NULL;
}

struct sighting member_observe(struct member *member, struct share *share)
{
    const struct herd_pool_entry *entry = entry_of(member, share);
    return entry != NULL ? sighting_of(entry) : (struct sighting){0};
}

struct application_list member_applications(struct member *member, struct share *share)
{
    struct application_list list = {0};
    if (entry_of(member, share) != NULL)
        list.entries = board_applications(member->keeper->process.board, member->identity.slot, &list.count);
    list.pool = share->board_hint;
    return list;
}
