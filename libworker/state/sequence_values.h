/* What currval() and lastval() give a client. No statement can put such a value into another server process,
 * so they are kept here, and written into the text that asks for them. */
#pragma once
#include "protocol/reader.h"

enum {
    SEQUENCE_VALUES_MAX = 64, /* the longest unchanged is forgotten first */
    SEQUENCE_LAST = 0         /* in place of an object id, for lastval() */
};

struct sequence_value {
    uint32_t sequence;
    bool on_server; /* the client's present server has it */
    int64_t value;
};

/* Zeroed, it is empty. */
struct sequence_values {
    struct sequence_value *items;
    uint32_t count;
    bool has_lost; /* some, so that an error may be the pooler's doing */
};

/* The present server has given this value. */
void sequence_values_put(struct sequence_values *values, uint32_t sequence, int64_t value);

/* Whether there is any that the present server lacks. */
bool sequence_values_are_carried(const struct sequence_values *values);

void sequence_values_leave_server(struct sequence_values *values);
void sequence_values_forget(struct sequence_values *values, uint32_t sequence);
void sequence_values_lose_all(struct sequence_values *values);
void sequence_values_clear(struct sequence_values *values);

void sequence_values_write(const struct sequence_values *values, struct buffer *out);
void sequence_values_read(struct sequence_values *values, struct reader *reader);
