#include "credentials/question.h"

enum {
    /* Clients that have not logged in cause questions, and must not fill the mailbox that the worker needs
     * for everything else. */
    BACKLOG_MAX_BYTES = 1024 * 1024
};

static bool try_send(struct questions *questions, const struct record *record)
{
    struct mailbox *supervisor = &questions->process->supervisor;
    return supervisor->backlog_bytes < BACKLOG_MAX_BYTES && mailbox_send(supervisor, record);
}

void questions_tell(struct questions *questions, struct record record)
{
    try_send(questions, &record);
}

void question_withdraw(struct question *question)
{
    if (question->questions == NULL)
        return;
    table_remove(&question->questions->open, &question->node);
    timer_stop(&question->questions->process->loop, &question->timeout);
    question->questions = NULL;
}

static void on_timeout(struct timer *timer)
{
    struct question *question = CONTAINER_OF(timer, struct question, timeout);
    question_withdraw(question);
    question->answered(question, NULL);
}

void question_ask(struct questions *questions, struct question *question, struct record record,
                  uint64_t timeout_ns)
{
    uint64_t ticket = ++questions->last_ticket;
    struct buffer body = {0};
    buffer_append(&body, record.body.data, record.body.size);
    memcpy(buffer_data(&body), &ticket, sizeof ticket);
    record.body = buffer_bytes(&body);
    bool sent = try_send(questions, &record);
    buffer_release(&body);

    struct loop *loop = &questions->process->loop;
    question->questions = questions;
    question->timeout.expired = on_timeout;
    table_insert(&questions->open, &question->node, ticket);
    timer_start(loop, &question->timeout, loop->now_ns + (sent ? timeout_ns : 0));
}

void questions_take_answer(struct questions *questions, const struct record *answer)
{
    struct herd_token ticket;
    record_read_body(answer, &ticket, sizeof ticket);
    struct table_node *node = table_find(&questions->open, ticket.value);
    if (node == NULL)
        return;
    struct question *question = CONTAINER_OF(node, struct question, node);
    question_withdraw(question);
    question->answered(question, answer);
}
