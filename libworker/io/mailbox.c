#include "io/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    BACKLOG_MAX_BYTES = 16 * 1024 * 1024,
    RECORDS_PER_CALL = 4,
    CALLS_PER_TURN = 16
};

static const uint64_t RETRY_NS = 5 * MILLISECOND;

struct queued_record {
    struct link link;
    struct record record; /* with descriptors of its own */
    uint8_t bytes[];
};

struct control_space {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int) * HERD_RECORD_MAX_FDS)];
};

enum delivery {
    DELIVERED,
    AWAIT_ROOM,
    RETRY_LATER,
    UNDELIVERABLE
};

void record_read_body(const struct record *record, void *body, size_t size)
{
    memset(body, 0, size);
    if (record->body.size > 0)
        memcpy(body, record->body.data, size_min(size, record->body.size));
}

int record_take_fd(struct record *record, size_t index)
{
    if (index >= record->fd_count)
        return -1;
    int fd = record->fds[index];
    record->fds[index] = -1;
    return fd;
}

static void close_fds(struct record *record)
{
    for (size_t i = 0; i < record->fd_count; i++) {
        if (record->fds[i] >= 0)
            close(record->fds[i]);
    }
}

static enum delivery deliver(int fd, const struct record *record)
{
    struct herd_record_header header = {HERD_RECORD_VERSION, record->type, (uint32_t)record->body.size};
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)record->body.data, record->body.size},
                            {(void *)record->tail.data, record->tail.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    struct control_space control = {0};
    if (record->fd_count > 0) {
        size_t size = record->fd_count * sizeof(int);
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(size);
        struct cmsghdr *rights = (struct cmsghdr *)(void *)control.bytes;
        *rights =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), record->fds, size);
    }
    if (sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0)
        return DELIVERED;
    if (errno == EAGAIN)
        return AWAIT_ROOM;
    /* No event says when the user's count of descriptors in flight has fallen. */
    if (errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM || errno == EINTR)
        return RETRY_LATER;
    return UNDELIVERABLE;
}

static void wait_after(struct mailbox *mailbox, enum delivery outcome)
{
    if (outcome == RETRY_LATER)
        timer_start(mailbox->loop, &mailbox->retry, mailbox->loop->now_ns + RETRY_NS);
    bool awaits_room = outcome == AWAIT_ROOM;
    if (awaits_room != mailbox->awaits_room)
        loop_rewatch(mailbox->loop, &mailbox->watch, awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN);
    mailbox->awaits_room = awaits_room;
}

static size_t queued_size(const struct record *record)
{
    return sizeof(struct queued_record) + record->body.size + record->tail.size;
}

static void drop_queued(struct mailbox *mailbox, struct queued_record *queued)
{
    mailbox->backlog_bytes -= queued_size(&queued->record);
    list_remove(&queued->link);
    close_fds(&queued->record);
    free(queued);
}

static void flush_backlog(struct mailbox *mailbox)
{
    LIST_EACH (link, &mailbox->backlog) {
        struct queued_record *queued = CONTAINER_OF(link, struct queued_record, link);
        enum delivery outcome = deliver(mailbox->watch.fd, &queued->record);
        if (outcome == AWAIT_ROOM || outcome == RETRY_LATER) {
            wait_after(mailbox, outcome);
            return;
        }
        drop_queued(mailbox, queued);
    }
    wait_after(mailbox, DELIVERED);
}

static struct bytes copy_to(uint8_t *place, struct bytes bytes)
{
    if (bytes.size > 0)
        memcpy(place, bytes.data, bytes.size);
    return (struct bytes){place, bytes.size};
}

static bool enqueue(struct mailbox *mailbox, const struct record *record)
{
    if (mailbox->backlog_bytes > BACKLOG_MAX_BYTES)
        return false;
    struct queued_record *queued = memory_zeroed(queued_size(record));
    queued->record.type = record->type;
    queued->record.body = copy_to(queued->bytes, record->body);
    queued->record.tail = copy_to(queued->bytes + record->body.size, record->tail);
    list_append(&mailbox->backlog, &queued->link);
    mailbox->backlog_bytes += queued_size(record);
    for (size_t i = 0; i < record->fd_count; i++) {
        int copy = fcntl(record->fds[i], F_DUPFD_CLOEXEC, 0);
        if (copy < 0) {
            drop_queued(mailbox, queued);
            return false;
        }
        queued->record.fds[queued->record.fd_count++] = copy;
    }
    return true;
}

bool mailbox_send(struct mailbox *mailbox, const struct record *record)
{
    size_t size = sizeof(struct herd_record_header) + record->body.size + record->tail.size;
    if (!mailbox_is_open(mailbox) || size > HERD_RECORD_MAX)
        return false;
    if (mailbox_is_flushed(mailbox)) {
        enum delivery outcome = deliver(mailbox->watch.fd, record);
        if (outcome == DELIVERED || outcome == UNDELIVERABLE)
            return outcome == DELIVERED;
        wait_after(mailbox, outcome);
    }
    return enqueue(mailbox, record);
}

bool mailbox_post(struct mailbox *mailbox, uint16_t type, struct bytes body)
{
    return mailbox_send(mailbox, &(struct record){.type = type, .body = body});
}

bool mailbox_post_token(struct mailbox *mailbox, uint16_t type, uint64_t value)
{
    struct herd_token token = {value};
    return mailbox_post(mailbox, type, BODY_OF(token));
}

static void dispatch(struct mailbox *mailbox, struct msghdr *message, size_t size)
{
    struct record record = {.fds_lost = (message->msg_flags & MSG_CTRUNC) != 0};
    struct cmsghdr *rights = CMSG_FIRSTHDR(message);
    if (rights != NULL && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        record.fd_count = size_min((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), HERD_RECORD_MAX_FDS);
        memcpy(record.fds, CMSG_DATA(rights), record.fd_count * sizeof(int));
    }
    if (record.fds_lost)
        LOG_WARNING("a socket from another process was lost for lack of file descriptors; raise `ulimit -n`");

    struct herd_record_header header = {0};
    const uint8_t *bytes = message->msg_iov->iov_base;
    memcpy(&header, bytes, size_min(size, sizeof header));
    bool sound = size >= sizeof header && header.version == HERD_RECORD_VERSION &&
                 header.body_size <= size - sizeof header && !(message->msg_flags & MSG_TRUNC);
    if (!sound) {
        LOG_ERROR("dropped a malformed record of %zu bytes", size);
    } else if (mailbox_is_open(mailbox)) {
        record.type = header.type;
        record.body = (struct bytes){bytes + sizeof header, header.body_size};
        record.tail =
            (struct bytes){record.body.data + record.body.size, size - sizeof header - header.body_size};
        mailbox->received(mailbox, &record);
    }
    close_fds(&record);
}

/* Returns how many records came, or -1 at the end. Asking for several shows an empty socket in the same call.
 */
static int receive_some(struct mailbox *mailbox)
{
    static _Alignas(8) uint8_t space[RECORDS_PER_CALL][HERD_RECORD_MAX];
    struct control_space control[RECORDS_PER_CALL];
    struct iovec parts[RECORDS_PER_CALL];
    struct mmsghdr messages[RECORDS_PER_CALL];
    for (size_t i = 0; i < RECORDS_PER_CALL; i++) {
        parts[i] = (struct iovec){space[i], sizeof space[i]};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i],
                                              .msg_iovlen = 1,
                                              .msg_control = control[i].bytes,
                                              .msg_controllen = sizeof control[i].bytes};
    }
    int count =
        recvmmsg(mailbox->watch.fd, messages, RECORDS_PER_CALL, MSG_DONTWAIT | MSG_CMSG_CLOEXEC, NULL);
    /* A peer that dies with records unread gives one ECONNRESET, ahead of the records that it had sent. */
    if (count < 0)
        return errno == EAGAIN || errno == EINTR || errno == ECONNRESET ? 0 : -1;
    for (int i = 0; i < count; i++) {
        if (messages[i].msg_len == 0)
            return -1;
        dispatch(mailbox, &messages[i].msg_hdr, messages[i].msg_len);
    }
    return count;
}

static void on_events(struct watch *watch, uint32_t events)
{
    struct mailbox *mailbox = CONTAINER_OF(watch, struct mailbox, watch);
    if (events & EPOLLOUT)
        flush_backlog(mailbox);
    int count = RECORDS_PER_CALL;
    mailbox->yields = false;
    for (int call = 0;
         call < CALLS_PER_TURN && count == RECORDS_PER_CALL && mailbox_is_open(mailbox) && !mailbox->yields;
         call++)
        count = receive_some(mailbox);
    if (count < 0 && mailbox_is_open(mailbox)) {
        mailbox_close(mailbox);
        mailbox->ended(mailbox);
    }
}

static void on_retry(struct timer *timer)
{
    flush_backlog(CONTAINER_OF(timer, struct mailbox, retry));
}

void mailbox_init(struct mailbox *mailbox, struct loop *loop,
                  void (*received)(struct mailbox *, struct record *), void (*ended)(struct mailbox *))
{
    *mailbox = (struct mailbox){.watch = {-1, on_events},
                                .loop = loop,
                                .received = received,
                                .ended = ended,
                                .retry.expired = on_retry};
    list_init(&mailbox->backlog);
}

bool mailbox_open(struct mailbox *mailbox, int fd)
{
    mailbox_close(mailbox);
    mailbox->watch.fd = fd;
    if (loop_watch(mailbox->loop, &mailbox->watch, EPOLLIN))
        return true;
    close(fd);
    mailbox->watch.fd = -1;
    return false;
}

void mailbox_close(struct mailbox *mailbox)
{
    if (!mailbox_is_open(mailbox))
        return;
    LIST_EACH (link, &mailbox->backlog) {
        drop_queued(mailbox, CONTAINER_OF(link, struct queued_record, link));
    }
    timer_stop(mailbox->loop, &mailbox->retry);
    loop_unwatch(mailbox->loop, &mailbox->watch);
    close(mailbox->watch.fd);
    mailbox->watch.fd = -1;
    mailbox->awaits_room = false;
}

static void send_log_line(void *context, enum herd_log_level level, const char *text)
{
    struct mailbox *mailbox = context;
    struct herd_token token = {level};
    struct record record = {.type = HERD_EVENT_LOG, .body = BODY_OF(token), .tail = bytes_of_text(text)};
    if (mailbox_is_open(mailbox) && mailbox_is_flushed(mailbox))
        (void)deliver(mailbox->watch.fd, &record);
}

void mailbox_carry_log(struct mailbox *mailbox)
{
    log_set_sink(send_log_line, mailbox);
}
