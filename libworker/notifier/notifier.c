#include "notifier/notifier.h"

#include <stdlib.h>

#include "base/log.h"
#include "notifier/feed.h"
#include "notifier/requests.h"

static void on_request(struct mailbox *mailbox, struct record *record)
{
    notifier_take_request(CONTAINER_OF(mailbox, struct subscriber, mailbox), record);
}

static void ignore_end(struct mailbox *mailbox)
{
    (void)mailbox;
}

static void review_subscribers(struct notifier *notifier)
{
    LIST_EACH (link, &notifier->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        notifier_serve_deferred(subscriber);
        if (mailbox_is_open(&subscriber->mailbox))
            continue;
        LIST_EACH (feed, &notifier->feeds)
            feed_forget_subscriber(CONTAINER_OF(feed, struct feed, link), subscriber);
        list_remove(link);
        buffer_release(&subscriber->deferred);
        free(subscriber);
    }
}

static void admit(struct notifier *notifier, struct record *order)
{
    struct subscriber *subscriber = memory_zeroed(sizeof *subscriber);
    subscriber->notifier = notifier;
    mailbox_init(&subscriber->mailbox, &notifier->process.loop, on_request, ignore_end);
    list_append(&notifier->subscribers, &subscriber->link);
    if (order->fd_count == 0 || !mailbox_open(&subscriber->mailbox, record_take_fd(order, 0)))
        LOG_ERROR("the notifier has no file descriptor for another worker; raise `ulimit -n`");
}

static void take_settings(struct notifier *notifier, struct record *order)
{
    if (!process_take_settings(&notifier->process, order))
        return;
    connector_configure(&notifier->connector);
    LIST_EACH (link, &notifier->feeds)
        feed_review(CONTAINER_OF(link, struct feed, link));
    feeds_report(notifier); /* the supervisor may be a new one */
    process_confirm_settings(&notifier->process);
}

static void on_order(struct mailbox *mailbox, struct record *order)
{
    struct notifier *notifier = CONTAINER_OF(mailbox, struct notifier, process.supervisor);
    if (order->type == HERD_ORDER_SETTINGS)
        take_settings(notifier, order);
    else if (order->type == HERD_ORDER_PING)
        mailbox_post(mailbox, HERD_EVENT_PONG, order->body);
    else if (order->type == HERD_ORDER_WORKER && notifier->process.settings != NULL)
        admit(notifier, order);
    else if (order->type == HERD_ORDER_RETIRE)
        notifier->is_retiring = true;
    else if ((order->type & HERD_FAMILY_MASK) == HERD_FAMILY_LOGIN)
        questions_take_answer(&notifier->connector.questions, order);
}

static bool is_needed(const struct notifier *notifier)
{
    if (!mailbox_is_open(&notifier->process.supervisor))
        return !list_is_empty(&notifier->subscribers);
    return !notifier->is_retiring || !list_is_empty(&notifier->feeds);
}

int notifier_main(uint32_t slot, int supervisor_fd, int board_fd)
{
    static struct notifier notifier;
    struct process *process = &notifier.process;
    if (!process_start(process, slot, supervisor_fd, board_fd, on_order, ignore_end))
        return EXIT_FAILURE;
    connector_init(&notifier.connector, process);
    list_init(&notifier.subscribers);
    list_init(&notifier.feeds);
    while (is_needed(&notifier)) {
        loop_turn(&process->loop);
        review_subscribers(&notifier);
    }
    return EXIT_SUCCESS;
}
