#include "keeper/cancels.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "keeper/members.h"

enum {
    ERRANDS_MAX = 4096, /* further requests are passed on, but answered at once */
    INSTANCE_SHIFT = 23,
    INSTANCE_MASK = 0xff
};

static const uint64_t ANSWER_WITHIN_NS = 2 * SECOND;

/* A request that has been passed on. Its ticket is its hash. */
struct errand {
    struct table_node node;
    struct keeper *keeper;
    struct member *asker;
    struct herd_cancel cancel; /* with the asker's ticket */
    struct timer limit;
    struct member **awaited;
    uint32_t awaited_count;
};

static void finish(struct errand *errand)
{
    if (errand->asker != NULL)
        member_send(errand->asker,
                    &(struct record){.type = HERD_LEASE_CANCEL_ANSWERED, .body = BODY_OF(errand->cancel)});
    timer_stop(&errand->keeper->process.loop, &errand->limit);
    table_remove(&errand->keeper->errands, &errand->node);
    free((void *)errand->awaited);
    free(errand);
}

static void on_limit(struct timer *timer)
{
    struct errand *errand = CONTAINER_OF(timer, struct errand, limit);
    for (uint32_t i = 0; i < errand->awaited_count; i++)
        member_check_on(errand->awaited[i]);
    finish(errand);
}

static bool shows_client(const struct member *member, const struct herd_cancel *cancel)
{
    uint32_t count = 0;
    const struct herd_client_entry *clients =
        board_clients(member->keeper->process.board, member->identity.slot, &count);
    for (uint32_t i = 0; i < count; i++) {
        bool is_named =
            clients[i].pid == cancel->pid || (cancel->backend_id != 0 && clients[i].told_pid == cancel->pid);
        if (is_named && clients[i].state != HERD_CLIENT_FREE)
            return true;
    }
    return false;
}

static void pass_on(struct errand *errand, struct member *member)
{
    struct herd_cancel cancel = errand->cancel;
    cancel.ticket = errand->node.hash;
    member_send(member, &(struct record){.type = HERD_LEASE_CANCEL_CLIENT, .body = BODY_OF(cancel)});
    errand->awaited = (struct member **)memory_resize((void *)errand->awaited,
                                                      (errand->awaited_count + 1) * sizeof(struct member *));
    errand->awaited[errand->awaited_count++] = member;
}

static void forward_if_foreign(struct keeper *keeper, const struct herd_cancel *cancel)
{
    uint32_t own = keeper->process.settings->instance;
    uint32_t named = cancel->pid >> INSTANCE_SHIFT & INSTANCE_MASK;
    /* Strangers can send these, so they must not pile up behind a supervisor that is not reading. */
    if (own == 0 || named == 0 || named == own || !mailbox_is_flushed(&keeper->process.supervisor))
        return;
    struct herd_token pid = {cancel->pid};
    mailbox_send(&keeper->process.supervisor,
                 &(struct record){.type = HERD_EVENT_FOREIGN_CANCEL,
                                  .body = BODY_OF(pid),
                                  .tail = {cancel->key, size_min(cancel->key_size, sizeof cancel->key)}});
}

void cancels_route(struct keeper *keeper, struct member *asker, const struct herd_cancel *cancel)
{
    struct errand *errand = memory_zeroed(sizeof *errand);
    *errand = (struct errand){.keeper = keeper, .asker = asker, .cancel = *cancel, .limit.expired = on_limit};
    table_insert(&keeper->errands, &errand->node, ++keeper->last_ticket);

    bool found = false;
    LIST_EACH (link, &keeper->members) {
        struct member *member = CONTAINER_OF(link, struct member, link);
        bool shown = !member->identity.off_board && shows_client(member, cancel);
        if (shown || member->identity.off_board)
            pass_on(errand, member);
        found |= shown;
    }
    if (!found && cancel->backend_id == 0)
        forward_if_foreign(keeper, cancel);

    if (errand->awaited_count == 0 || keeper->errands.count > ERRANDS_MAX)
        finish(errand);
    else
        timer_start(&keeper->process.loop, &errand->limit, keeper->process.loop.now_ns + ANSWER_WITHIN_NS);
}

static void stop_awaiting(struct errand *errand, const struct member *member)
{
    for (uint32_t i = 0; i < errand->awaited_count; i++) {
        if (errand->awaited[i] == member)
            errand->awaited[i] = errand->awaited[--errand->awaited_count];
    }
    if (errand->awaited_count == 0)
        finish(errand);
}

void cancels_done(struct member *member, const struct herd_cancel *answer)
{
    struct table_node *node = table_find(&member->keeper->errands, answer->ticket);
    if (node == NULL)
        return;
    struct errand *errand = CONTAINER_OF(node, struct errand, node);
    if (answer->server_pid != 0)
        errand->cancel.server_pid = answer->server_pid;
    stop_awaiting(errand, member);
}

void cancels_forget_member(struct member *member)
{
    const struct table *errands = &member->keeper->errands;
    for (struct table_node *node = table_walk(errands, NULL); node != NULL;) {
        struct errand *errand = CONTAINER_OF(node, struct errand, node);
        node = table_walk(errands, node);
        if (errand->asker == member)
            errand->asker = NULL;
        stop_awaiting(errand, member);
    }
}
