#include "relay/listening.h"

#include <stdlib.h>

#include "base/clock.h"
#include "protocol/encoding.h"
#include "session/channels.h"

static const uint64_t RETRY_NS = 5 * SECOND;
static const uint64_t RETRY_WAITS =
    10; /* an attempt holds up the client's statements, so a slow one is rarer */

static struct subscriptions *subscriptions_of(struct assignment *assignment)
{
    return &assignment->relay->subscriptions;
}

static const char *reported(const struct assignment *assignment, const char *name)
{
    return parameters_get(assignment->server->session.state.reported, name);
}

/* Code that has changed since it was read may have listened to a new channel. */
static void note_channel(struct assignment *assignment, struct bytes message)
{
    uint8_t stage = assignment->listening.stage;
    struct notification heard = {.rest = reader_of(message)};
    if ((stage == LISTENING_AT_REST || stage == LISTENING_CATCHING_UP) && notification_next(&heard))
        assignment->session.channels.may_have_changed |=
            !channels_include(assignment->client->session.channels, heard.channel);
}

/* What the server sends is in the client's encoding, and backlogs are in the server's. */
static void record(struct assignment *assignment, const struct notification *notification)
{
    struct buffer *heard = &assignment->listening.heard;
    size_t start = buffer_size(heard);
    const char *from = reported(assignment, "client_encoding");
    const char *to = reported(assignment, "server_encoding");
    const char *texts[] = {notification->channel, notification->payload};
    size_t mark = message_begin(heard, 'A');
    write_u32(heard, notification->sender);
    bool is_whole = true;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        is_whole &= encoding_convert(from, to, bytes_of_text(texts[i]), heard);
        write_u8(heard, 0);
    }
    message_end(heard, mark);
    if (is_whole && buffer_size(heard) <= LISTENER_BACKLOG_MAX) {
        note_channel(assignment, (struct bytes){buffer_data(heard) + start, buffer_size(heard) - start});
        return;
    }
    buffer_release(heard);
    assignment->listening.heard_before_fence = 0;
    listener_give_trouble(assignment->client->listener, is_whole ? LISTENER_BEHIND : LISTENER_LOST);
}

void listening_convert(struct assignment *assignment)
{
    struct buffer *unconverted = &assignment->listening.unconverted;
    NOTIFICATIONS_EACH(each, buffer_bytes(unconverted))
    {
        if (assignment->client != NULL && assignment->client->listener != NULL)
            record(assignment, &each);
    }
    buffer_release(unconverted);
}

static bool can_convert(const struct assignment *assignment)
{
    return encoding_is_convertible(reported(assignment, "server_encoding"),
                                   reported(assignment, "client_encoding"));
}

void listening_review_encoding(struct assignment *assignment)
{
    if (assignment->client != NULL && assignment->client->listener != NULL &&
        assignment->listening.stage == LISTENING_AT_REST)
        assignment->session.channels.may_have_changed |= !can_convert(assignment);
}

bool listening_take_notification(struct assignment *assignment, const struct notification *notification)
{
    struct listening *listening = &assignment->listening;
    if (strcmp(notification->channel, subscriptions_of(assignment)->fence_channel) == 0) {
        listening_convert(assignment);
        if (listening->stage == LISTENING_FENCING &&
            strtoull(notification->payload, NULL, 10) == listening->fence)
            listening->heard_before_fence = buffer_size(&listening->heard);
        return true;
    }
    if (assignment->client->listener == NULL)
        return false;
    notification_write(&listening->unconverted, notification);
    if (buffer_size(&listening->unconverted) > LISTENER_BACKLOG_MAX)
        listening_convert(assignment);
    listening->is_catch_up_due = true;
    return true;
}

static void set_channels(struct client *client, struct bytes channels)
{
    client->entry->channels = channels_count(channels);
    free((void *)client->session.channels.data);
    client->session.channels =
        (struct bytes){channels.size > 0 ? memory_copy(channels.data, channels.size) : NULL, channels.size};
}

static struct bytes listed_of(const struct assignment *assignment)
{
    return buffer_bytes(&assignment->session.channels.listed);
}

static bool may_share(const struct assignment *assignment)
{
    const struct client *client = assignment->client;
    return can_convert(assignment) && channels_count(listed_of(assignment)) <= LISTENER_CHANNELS_MAX &&
           !client_is_in_session_mode(client) && client->pool->rules.settings.session_state != HERD_STATE_PIN;
}

static bool has_new_channel(const struct assignment *assignment)
{
    for (struct reader reader = reader_of(listed_of(assignment)); reader.left > 0;) {
        if (!channels_include(assignment->client->session.channels, read_text(&reader)))
            return true;
    }
    return false;
}

static void come_to_rest(struct assignment *assignment)
{
    struct listening *listening = &assignment->listening;
    request_withdraw(&listening->request);
    if (!assignment->session.channels.may_have_changed)
        buffer_release(&listening->heard);
    buffer_release(&assignment->session.channels.listed);
    listening->stage = LISTENING_AT_REST;
    listening->is_catch_up_due = false;
    listening->failures = 0;
    client_wake(assignment->client);
}

/* From now on the client hears what its server does. */
static void stop_sharing(struct assignment *assignment)
{
    struct client *client = assignment->client;
    bool listens = listed_of(assignment).size > 0;
    if (client->listener != NULL && client->listener->trouble == LISTENER_WELL) {
        client_report_parameters(client, assignment->server->session.state.reported);
        client_deliver(client, SIZE_MAX);
    }
    if (client->listener != NULL && client->listener->trouble == LISTENER_WELL) {
        listener_free(client->listener);
        client->listener = NULL;
    }
    set_channels(client, (struct bytes){0});
    assignment->session.channels.are_on_server = false;
    client->session.pins =
        (uint8_t)((client->session.pins & ~HERD_PIN_LISTEN) | (listens ? HERD_PIN_LISTEN : 0));
}

static void start_sharing(struct assignment *assignment)
{
    set_channels(assignment->client, listed_of(assignment));
    assignment->client->session.pins &= (uint8_t)~HERD_PIN_LISTEN;
}

/* The server's notifications up to the fence end with the same ones as the feed's, and have those of the new
 * channels among them. It may also have heard some that the client has had from the feed. */
static void merge_at_fence(struct assignment *assignment)
{
    const struct listening *listening = &assignment->listening;
    struct listener *listener = assignment->client->listener;
    struct bytes old = assignment->client->session.channels;
    struct bytes listed = listed_of(assignment);
    struct bytes heard = {buffer_data(&listening->heard), listening->heard_before_fence};
    struct reader backlog = reader_of(buffer_bytes(&listener->backlog));
    struct bytes fed = read_bytes(&backlog, listener->before_fence);
    int64_t only_fed = 0;
    NOTIFICATIONS_EACH(each, fed)
    only_fed++;
    NOTIFICATIONS_EACH(each, heard)
    only_fed -= channels_include(old, each.channel) && channels_include(listed, each.channel);

    struct buffer merged = {0};
    NOTIFICATIONS_EACH(each, fed)
    {
        if (only_fed > 0)
            write_bytes(&merged, each.message);
        only_fed -= only_fed > 0;
    }
    NOTIFICATIONS_EACH(each, heard)
    {
        bool is_old = channels_include(old, each.channel);
        if (is_old && !channels_include(listed, each.channel))
            continue;
        if (!is_old || only_fed == 0)
            write_bytes(&merged, each.message);
        only_fed += is_old && only_fed < 0;
    }
    struct reader later = reader_of(buffer_bytes(&listening->heard));
    read_bytes(&later, heard.size);
    write_bytes(&merged, listening->will_share ? read_rest(&backlog) : read_rest(&later));
    listener_replace_backlog(listener, merged);
}

static void await(struct assignment *assignment, enum listening_stage stage)
{
    assignment->listening.stage = (uint8_t)stage;
}

static void catch_up(struct assignment *assignment)
{
    subscriptions_catch_up(subscriptions_of(assignment), &assignment->client->pool->key,
                           &assignment->listening.request, &assignment->task);
    await(assignment, LISTENING_CATCHING_UP);
}

/* It has had nothing from the feed, and all that its server has sent is in `heard`. */
static void give_up_first_try(struct assignment *assignment)
{
    struct client *client = assignment->client;
    client->pool->sharing_refused_until_ns = client_now(client) + RETRY_NS;
    uint64_t waited_ns = client_now(client) - assignment->listening.asked_ns;
    assignment->listening.retry_ns = client->pool->sharing_refused_until_ns + RETRY_WAITS * waited_ns;
    listener_replace_backlog(client->listener, assignment->listening.heard);
    assignment->listening.heard = (struct buffer){0};
    if (client->listener->trouble == LISTENER_LOST)
        client->listener->trouble = LISTENER_WELL;
    stop_sharing(assignment);
}

static void take_list(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct listening *listening = &assignment->listening;
    struct bytes listed = listed_of(assignment);
    listening->will_share = listed.size > 0 && may_share(assignment);
    listening->retry_ns = 0;
    if (client->listener != NULL) {
        listener_keep_only(client->listener, listed);
    } else if (listening->will_share && client_now(client) < client->pool->sharing_refused_until_ns) {
        listening->will_share = false;
        listening->retry_ns = client->pool->sharing_refused_until_ns;
    }
    if (listed.size == 0 || (client->listener == NULL && !listening->will_share)) {
        stop_sharing(assignment);
        come_to_rest(assignment);
        return;
    }
    assignment->session.channels.are_on_server = true;
    if (listening->will_share && !has_new_channel(assignment)) {
        start_sharing(assignment);
        if (listening->is_catch_up_due)
            catch_up(assignment);
        else
            come_to_rest(assignment);
        return;
    }
    if (client->listener == NULL)
        client->listener = listener_create(subscriptions_of(assignment), &client->pool->key, &client->task);
    listener_subscribe(client->listener, listening->will_share ? listed : (struct bytes){0},
                       &listening->request, &assignment->task);
    listening->asked_ns = client_now(client);
    await(assignment, LISTENING_SUBSCRIBING);
}

static void take_subscription(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct listening *listening = &assignment->listening;
    listening->will_share &= listening->request.answer == ANSWER_GRANTED;
    if (!listening->will_share && client->session.channels.size == 0) {
        give_up_first_try(assignment);
        come_to_rest(assignment);
        return;
    }
    listener_await_fence(client->listener, &listening->request, &assignment->task);
    listening->fence = listening->request.node.hash;
    listening->heard_before_fence = SIZE_MAX;
    channels_send_fence(&assignment->session, subscriptions_of(assignment)->fence_channel, listening->fence);
    await(assignment, LISTENING_FENCING);
}

static void take_fence(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct listening *listening = &assignment->listening;
    bool has_met = listening->request.answer == ANSWER_GRANTED && listening->heard_before_fence != SIZE_MAX &&
                   client->listener->trouble == LISTENER_WELL;
    if (has_met) {
        merge_at_fence(assignment);
        (listening->will_share ? start_sharing : stop_sharing)(assignment);
    } else if (client->session.channels.size == 0) {
        give_up_first_try(assignment);
    } else {
        listener_give_trouble(client->listener, LISTENER_LOST);
    }
    request_withdraw(&listening->request);
    channels_unlisten(&assignment->session, subscriptions_of(assignment)->fence_channel);
    await(assignment, LISTENING_FINISHING);
}

/* Returns false if it has to wait. */
static bool take_step(struct assignment *assignment)
{
    struct listening *listening = &assignment->listening;
    struct channels *channels = &assignment->session.channels;
    listening_convert(assignment);
    switch ((enum listening_stage)listening->stage) {
    case LISTENING_AT_REST:
        if (!channels->may_have_changed) {
            catch_up(assignment);
            break;
        }
        channels->may_have_changed = false;
        channels_list(&assignment->session);
        await(assignment, LISTENING_LISTING);
        break;
    case LISTENING_LISTING:
        if (!channels->has_failed)
            take_list(assignment);
        else if (++listening->failures < 3) /* a cancel from outside may hit it */
            channels_list(&assignment->session);
        else
            assignment->session.is_broken = true;
        break;
    case LISTENING_SUBSCRIBING:
        take_subscription(assignment);
        break;
    case LISTENING_FENCING:
        take_fence(assignment);
        break;
    case LISTENING_CATCHING_UP:
    case LISTENING_FINISHING:
        come_to_rest(assignment);
        break;
    }
    return !session_is_busy(&assignment->session) && !assignment->session.is_broken &&
           listening->request.answer != ANSWER_AWAITED;
}

bool listening_advance(struct assignment *assignment)
{
    struct listening *listening = &assignment->listening;
    struct loop *loop = &assignment->relay->process->loop;
    if (listening->retry_ns != 0 && listening->retry_ns <= loop->now_ns) {
        listening->retry_ns = 0;
        assignment->session.channels.may_have_changed = true;
    }
    while (listening->stage != LISTENING_AT_REST || listening->is_catch_up_due ||
           assignment->session.channels.may_have_changed) {
        if (!take_step(assignment))
            return false;
    }
    if (listening->retry_ns != 0)
        timer_ring_by(loop, &assignment->timer, listening->retry_ns);
    return true;
}

bool listening_admit(struct assignment *assignment)
{
    struct client *client = assignment->client;
    if (!pipeline_is_at_rest(assignment_pipeline(assignment)) || !assignment_client_is_idle(assignment) ||
        assignment->session.channels.may_have_changed)
        return true;
    if (client->pending.has_caught_up) {
        client_deliver(client, SIZE_MAX);
        return true;
    }
    client->pending.has_caught_up = true;
    catch_up(assignment);
    return false;
}

bool listening_settle_sender(struct assignment *assignment)
{
    struct notifier_request *request = &assignment->listening.sender_request;
    if (assignment->session.channels.may_have_notified &&
        mailbox_is_open(&subscriptions_of(assignment)->notifier))
        subscriptions_catch_up(subscriptions_of(assignment), &assignment->server->pool->key, request,
                               &assignment->task);
    assignment->session.channels.may_have_notified = false;
    return request->answer != ANSWER_AWAITED;
}

bool listening_settle(struct assignment *assignment)
{
    if (!listening_advance(assignment))
        return false;
    if (!assignment->session.channels.are_on_server) {
        buffer_release(&assignment->listening.heard);
        return listening_settle_sender(assignment);
    }
    channels_unlisten(&assignment->session, NULL);
    return false;
}
