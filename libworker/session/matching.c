#include "session/matching.h"

#include "session/prepare.h"

void matching_pop(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    const struct reply *reply = replies_first(replies);
    if (reply->audience == TO_CLIENT &&
        (reply->request == 'Q' || reply->request == 'E' || reply->request == 'F')) {
        uint64_t now = exchange->sessions->process->loop.now_ns;
        histogram_add(&exchange->server->pool->entry->counters.query_time, now - exchange->busy_since_ns);
        exchange->busy_since_ns = now;
        exchange->timed_out_ns = 0;
        exchange->ran_query = true;
    } else if (reply->audience == TO_CLIENT && reply->request == 'S') {
        /* Its batch may have had no Execute. */
        exchange->busy_since_ns = exchange->sessions->process->loop.now_ns;
        exchange->timed_out_ns = 0;
    }
    replies_remove(replies, 0);
    exchange->query_replied = false;
    exchange->in_splice = false;
    /* The end of a COPY that never began, or had failed, is ignored by the server. */
    while (replies->copy_ends > 0 && replies_first(replies)->request == 'c')
        replies_remove(replies, 0);
}

enum fate matching_complete(struct exchange *exchange, const struct reply *reply)
{
    enum fate fate = fate_of(reply);
    if (reply->duty == DUTY_DISCARD_SEQUENCES)
        exchange->server->session.sequences_private |= reply->request == 'E';
    else if (reply->duty != DUTY_NONE)
        prepare_commit(exchange, reply);
    matching_pop(exchange);
    return fate;
}

uint32_t matching_end_copy_in(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    uint32_t syncs = 0;
    exchange->copying_in = false;
    for (; replies->count > 1 && replies_at(replies, 1)->request == 'S'; syncs++)
        replies_remove(replies, 1);
    if (replies->count > 1 && replies_at(replies, 1)->request == 'c')
        replies_remove(replies, 1);
    if (replies->count == 1 && replies_first(replies)->request == 'E')
        exchange->batch_open = true;
    return syncs;
}

void matching_skip_to_sync(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    uint32_t skipped = replies_find(replies, 'S');
    prepare_fail(exchange, replies_first(replies));
    for (uint32_t i = skipped; i > 0; i--)
        prepare_undo(exchange, replies_at(replies, i - 1));
    if (skipped == replies->count) {
        exchange->skipping = true;
        exchange->batch_open = true;
        exchange->fence_due |= exchange->stray_syncs > 0;
    }
    for (uint32_t i = skipped; i > 1; i--)
        replies_remove(replies, 1);
    matching_pop(exchange);
}
