/* A feed's channels and their subscribers, and its latest notifications. */
#pragma once
#include "notifier/state.h"
#include "protocol/notification.h"

struct channel {
    struct table_node node;
    struct subscriber **subscribers;
    uint32_t subscriber_count;
    uint64_t held_until_ns;
    uint64_t complete_after; /* the history has all of its notifications past this position */
    char name[];
};

struct channels {
    struct notifier *notifier;
    struct herd_notify_reply head; /* of the feed's records */
    struct table by_name;
    struct buffer history; /* messages, up to the present position */
    struct buffer ages;    /* for each of them, a struct age */
};

#define CHANNELS_EACH(channel, channels)                                                                     \
    for (struct channel *channel = channels_next(channels, NULL),                                            \
                        *following = channels_next(channels, channel);                                       \
         (channel) != NULL;                                                                                  \
         (channel) = following, following = (channel) != NULL ? channels_next(channels, channel) : NULL)

struct channel *channels_next(const struct channels *channels, const struct channel *channel);
struct channel *channels_find(const struct channels *channels, const char *name);
struct channel *channels_add(struct channels *channels, const char *name);
void channels_remove(struct channels *channels, struct channel *channel);
void channels_release(struct channels *channels);

void channel_subscribe(struct channel *channel, struct subscriber *subscriber);
void channel_unsubscribe(struct channel *channel, const struct subscriber *subscriber);

/* Queue a notification for its subscribers. They get it by channels_flush(). */
void channels_publish(struct channels *channels, const struct notification *notification);
void channels_flush(struct channels *channels);

void channels_reply(const struct channels *channels, struct subscriber *subscriber, uint16_t type,
                    uint64_t ticket);

/* Send the notifications of `names` that came after `position`. Returns false if some are no longer known, or
 * they are too many. */
bool channels_replay(struct channels *channels, struct subscriber *subscriber,
                     const struct herd_notify_request *request, struct bytes names);

/* Forget what is too old for any listener that is changing workers. */
void channels_trim(struct channels *channels);
