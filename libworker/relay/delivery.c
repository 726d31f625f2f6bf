#include "relay/delivery.h"

#include "base/log.h"
#include "relay/lifecycle.h"
#include "relay/listening.h"

enum {
    AT_ONCE_BYTES = 256 * 1024
};

static bool is_between_transactions(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    return assignment == NULL || (assignment_client_is_idle(assignment) && !listening_is_behind(assignment) &&
                                  (assignment->streaming.left == 0 || assignment->streaming.is_dropped));
}

static void end(struct client *client)
{
    enum listener_trouble trouble = client->listener->trouble;
    client->relay->process->slot->ended_listeners++;
    if (trouble == LISTENER_LOST) {
        client_fail(client, "08006", "Connect and LISTEN again, and then look for what happened meanwhile.",
                    "terminating connection: pgherd lost its listening connection, so notifications may have "
                    "been missed");
    } else if (trouble == LISTENER_UNTRANSLATABLE) {
        client_fail(client, "22P05", NULL,
                    "terminating connection: a notification has a character that client_encoding lacks");
    } else {
        LOG_WARNING(
            "a listener of database \"%s\" (application \"%s\") is too far behind, and is disconnected",
            client->pool->key.database, client->entry->application_name);
        client_fail(
            client, "54000", "Read notifications as they come, and keep a listener's transactions short.",
            "terminating connection: too many notifications are waiting for it; pgherd keeps at most %d MB",
            LISTENER_BACKLOG_MAX / 1024 / 1024);
    }
}

void delivery_review(struct client *client)
{
    struct listener *listener = client->listener;
    if (listener == NULL)
        return;
    /* One that has had nothing from the feed yet can still be pinned instead. */
    if (listener->trouble == LISTENER_LOST && client->session.channels.size == 0 &&
        client->assignment != NULL && listening_is_behind(client->assignment))
        return;
    if (is_between_transactions(client) && !client->stream.awaits_room)
        client_deliver(client, listener->trouble == LISTENER_WELL ? AT_ONCE_BYTES : SIZE_MAX);
    if (listener->trouble != LISTENER_WELL) {
        end(client);
    } else if (buffer_size(&listener->backlog) > 0 && is_between_transactions(client) &&
               !client->stream.awaits_room) {
        stream_flush(&client->stream);
        client_wake(client);
    }
}
