/* The replies that a server owes, in order: one entry for each message that was sent and asks for any. */
#pragma once
#include "pool/statement_cache.h"

enum {
    REPLIES_MAX = 8192 /* a client with this many outstanding waits for them before it may send more */
};

enum audience {
    TO_CLIENT,
    HIDDEN, /* sent on behalf of a client's message: only an error reaches the client */
    OWN     /* the pooler's own errand: nothing does */
};

/* What a reply means to the pooler, when it comes or when an earlier error makes the server skip its message.
 */
enum duty {
    DUTY_NONE,
    DUTY_RENAMED, /* it uses `prepared` under the name of `key` */

    /* The client's or the server's list of named statements is ahead of the truth until these are answered.
     */
    DUTY_PARSE_NAMED,
    DUTY_PARSE_AGAIN,
    DUTY_CLOSE_NAMED,
    DUTY_EVICT,
    DUTY_SHAPE,

    DUTY_UNNAMED,       /* the unnamed statement becomes `prepared`, which may be NULL */
    DUTY_UNNAMED_SHAPE, /* the client itself describes it */

    DUTY_SET, /* its row is a setting's new value */
    DUTY_READ_SETTING,
    DUTY_READ_PIN,
    DUTY_DISCARD_SEQUENCES
};

struct reply {
    char request;     /* the type of the message; 'c' stands for the end of COPY data, which gets no reply */
    uint8_t audience; /* enum audience */
    uint8_t duty;     /* enum duty */
    bool fenced;      /* any number of ReadyForQuery may come; it ends with the reply to inject_fence() */
    struct prepared *prepared; /* held */
    struct statement_key key;
};

struct replies {
    struct reply *ring;
    uint32_t capacity; /* a power of two */
    uint32_t first;
    uint32_t count;
    uint32_t statement_changes; /* entries with a duty from DUTY_PARSE_NAMED to DUTY_SHAPE */
    uint32_t unnamed_changes;   /* entries with DUTY_UNNAMED */
    uint32_t copy_ends;
    uint32_t for_client;
};

static inline bool replies_are_empty(const struct replies *replies)
{
    return replies->count == 0;
}

static inline struct reply *replies_at(const struct replies *replies, uint32_t index)
{
    return &replies->ring[(replies->first + index) & (replies->capacity - 1)];
}

/* NULL if there is none. */
static inline struct reply *replies_first(const struct replies *replies)
{
    return replies->count > 0 ? replies_at(replies, 0) : NULL;
}

/* Whether it ends in a ReadyForQuery. */
static inline bool reply_ends_batch(const struct reply *reply)
{
    return reply->request == 'S' || reply->request == 'Q' || reply->request == 'F';
}

bool reply_changes_statements(const struct reply *reply);

/* Holds `reply.prepared`. */
void replies_push(struct replies *replies, struct reply reply);
void replies_remove(struct replies *replies, uint32_t index);

/* Keep all that is outstanding from the client. */
void replies_disown(struct replies *replies);

/* Whether any is for a client's message, or for one sent on its behalf. */
bool replies_serve_client(const struct replies *replies);

/* The index of the first entry for this type of message, or `count`. */
uint32_t replies_find(const struct replies *replies, char request);

/* Drops all entries, and a ring that has grown large. */
void replies_clear(struct replies *replies);
