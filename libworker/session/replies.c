#include "session/replies.h"

#include <stdlib.h>

#include "session/statements.h"

enum {
    USUAL_CAPACITY = 32
};

bool reply_changes_statements(const struct reply *reply)
{
    const unsigned duties = 1U << DUTY_PARSE_NAMED | 1U << DUTY_PARSE_AGAIN | 1U << DUTY_CLOSE_NAMED |
                            1U << DUTY_EVICT | 1U << DUTY_SHAPE;
    return (duties >> reply->duty & 1) != 0;
}

static void count_entry(struct replies *replies, const struct reply *reply, int change)
{
    replies->count += (uint32_t)change;
    if (reply_changes_statements(reply))
        replies->statement_changes += (uint32_t)change;
    if (reply->duty == DUTY_UNNAMED)
        replies->unnamed_changes += (uint32_t)change;
    if (reply->request == 'c')
        replies->copy_ends += (uint32_t)change;
    if (reply->audience == TO_CLIENT)
        replies->for_client += (uint32_t)change;
}

static void grow(struct replies *replies)
{
    uint32_t capacity = replies->capacity == 0 ? USUAL_CAPACITY : replies->capacity * 2;
    struct reply *ring = memory_resize(NULL, capacity * sizeof *ring);
    for (uint32_t i = 0; i < replies->count; i++)
        ring[i] = *replies_at(replies, i);
    free(replies->ring);
    replies->ring = ring;
    replies->capacity = capacity;
    replies->first = 0;
}

void replies_push(struct replies *replies, struct reply reply)
{
    if (replies->count == replies->capacity)
        grow(replies);
    prepared_hold(reply.prepared);
    *replies_at(replies, replies->count) = reply;
    count_entry(replies, &reply, 1);
}

void replies_remove(struct replies *replies, uint32_t index)
{
    struct reply *reply = replies_at(replies, index);
    count_entry(replies, reply, -1);
    prepared_drop(reply->prepared);
    for (; index > 0; index--)
        *replies_at(replies, index) = *replies_at(replies, index - 1);
    replies->first = replies->count == 0 ? 0 : replies->first + 1;
}

void replies_disown(struct replies *replies)
{
    for (uint32_t i = 0; i < replies->count; i++)
        replies_at(replies, i)->audience = OWN;
    replies->for_client = 0;
}

bool replies_serve_client(const struct replies *replies)
{
    for (uint32_t i = 0; i < replies->count; i++) {
        if (replies_at(replies, i)->audience != OWN)
            return true;
    }
    return false;
}

uint32_t replies_find(const struct replies *replies, char request)
{
    uint32_t index = 0;
    while (index < replies->count && replies_at(replies, index)->request != request)
        index++;
    return index;
}

void replies_clear(struct replies *replies)
{
    while (!replies_are_empty(replies))
        replies_remove(replies, 0);
    if (replies->capacity > USUAL_CAPACITY) {
        free(replies->ring);
        *replies = (struct replies){0};
    }
}
