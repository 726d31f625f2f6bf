/* Asking the supervisor, which may be slow, stopped or gone (pgherd/records_login.h). */
#pragma once
#include "base/table.h"
#include "shared/process.h"

struct questions {
    struct process *process;
    struct table open;
    uint64_t last_ticket;
};

/* Zero it and set `answered`, which gets NULL if no answer comes in time. */
struct question {
    struct table_node node;
    struct timer timeout;
    struct questions *questions; /* NULL unless it is open */
    void (*answered)(struct question *question, const struct record *answer);
};

/* The ticket is written over the first field of the record's body. `answered` is not called from here. */
void question_ask(struct questions *questions, struct question *question, struct record record,
                  uint64_t timeout_ns);

/* Safe to call on a question that is not open. */
void question_withdraw(struct question *question);

void questions_take_answer(struct questions *questions, const struct record *answer);

/* Send a record that needs no answer, unless the supervisor is far behind. */
void questions_tell(struct questions *questions, struct record record);
