/* One client's statements, from when they come until they are counted.
 *
 * Each call has a serial number, which the pipeline copies into the entries that are sent for it. So a reply
 * names its call, and calls that the server skipped, or that were taken back, are simply passed over. */
#pragma once
#include "activity/rows.h"
#include "protocol/frame.h"
#include "state/client_session.h"

/* Zeroed, it is empty. It is part of every idle client, and so small. */
struct calls {
    struct open_calls *open; /* NULL while there is no call, portal or named statement to know of */
    struct row *shown;       /* held: the running or last statement */
    struct row *unnamed;     /* held: the unnamed prepared statement */
    uint32_t serial;         /* of the latest */
};

/* A client, as these functions need it. */
struct caller {
    struct calls *calls;
    struct rows *rows;
    struct herd_client_entry *entry;
    const struct herd_pool_key *pool;
    const struct client_session *session;
};

/* What a reply is to. */
struct answered {
    uint32_t serial;
    char request;
    uint64_t busy_since_ns; /* when the server had finished all that came before */
};

/* Once for each of the client's messages, before it is sent. */
void calls_take_request(const struct caller *caller, const struct frame *frame);

/* The latest call has waited this long for a server, in all. */
void calls_note_wait(const struct caller *caller, uint64_t wait_ns);

/* A message of the server's that the client is to see, other than a row. */
void calls_take_reply(const struct caller *caller, const struct frame *frame, struct answered answered);

/* No more replies have come for now. */
void calls_pause(const struct caller *caller);

/* The pooler has failed the latest call by itself, with nothing outstanding. */
void calls_refuse(const struct caller *caller);

/* No transaction is open, and nothing is outstanding. */
void calls_end_transaction(const struct caller *caller);

/* What has not been counted yet is going to be sent again. */
void calls_take_back(const struct caller *caller);

/* Show a statement that ran in another worker. */
void calls_show_text(const struct caller *caller, struct bytes text, uint64_t since_ns);

/* If `busy_since_ns` is not 0, the statement that has run since then counts as failed. */
void calls_release(const struct caller *caller, uint64_t busy_since_ns);
