/* One end of a SEQPACKET socket pair that carries records (pgherd/records.h). Sends never block: what the
 * kernel will not take yet waits here, in order. */
#pragma once
#include "base/buffer.h"
#include "io/loop.h"
#include "pgherd/records.h"

struct record {
    uint16_t type;
    struct bytes body;
    struct bytes tail;
    int fds[HERD_RECORD_MAX_FDS];
    size_t fd_count;
    bool fds_lost; /* on receipt: this process had no room for some of them */
};

#define BODY_OF(value) ((struct bytes){(const uint8_t *)&(value), sizeof(value)})

/* Copy a record's body into a struct, which may be longer or shorter than the sender's. */
void record_read_body(const struct record *record, void *body, size_t size);

/* Take a received descriptor over, or get -1. Those not taken are closed when the handler returns. */
int record_take_fd(struct record *record, size_t index);

struct mailbox {
    struct watch watch; /* fd is -1 while closed */
    struct loop *loop;
    /* Either handler may close the mailbox, but only `ended` may free it. */
    void (*received)(struct mailbox *mailbox, struct record *record);
    void (*ended)(struct mailbox *mailbox); /* the peer is gone, and the mailbox has been closed */
    struct link backlog;
    size_t backlog_bytes;
    struct timer retry;
    bool awaits_room;
    bool yields; /* `received` may set it: the records that are still unread then wait for the next turn */
};

/* Leaves the mailbox closed. */
void mailbox_init(struct mailbox *mailbox, struct loop *loop,
                  void (*received)(struct mailbox *, struct record *), void (*ended)(struct mailbox *));

/* Takes `fd` over, and closes it on failure. */
MUST_CHECK bool mailbox_open(struct mailbox *mailbox, int fd);
void mailbox_close(struct mailbox *mailbox);

static inline bool mailbox_is_open(const struct mailbox *mailbox)
{
    return mailbox->watch.fd >= 0;
}

/* Whether every record has reached the kernel. */
static inline bool mailbox_is_flushed(const struct mailbox *mailbox)
{
    return list_is_empty(&mailbox->backlog);
}

/* The record's descriptors stay the caller's. Returns false if it will never arrive: it is too large, or the
 * peer is gone, or has left 16 MB unread. No handler is called from here. */
bool mailbox_send(struct mailbox *mailbox, const struct record *record);

/* For a record that is only a body. */
bool mailbox_post(struct mailbox *mailbox, uint16_t type, struct bytes body);
bool mailbox_post_token(struct mailbox *mailbox, uint16_t type, uint64_t value);

/* Make this mailbox the process's log. Lines are dropped while it has a backlog. */
void mailbox_carry_log(struct mailbox *mailbox);
