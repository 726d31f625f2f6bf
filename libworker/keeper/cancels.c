#include "keeper/cancels.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "keeper/members.h"

enum {
    ROUTED_MAX = 4096, /* further requests are passed on, but answered at once */
    INSTANCE_SHIFT = 23,
    INSTANCE_MASK = 0xff
};

static const uint64_t ANSWER_WITHIN_NS = 2 * SECOND;

/* A request that has been passed on. Its ticket is its hash. */
struct routed_cancel {
    struct table_node node;
    struct keeper *keeper;
    struct member *asker;
    struct herd_cancel cancel; /* with the asker's ticket */
    struct timer limit;
    struct member **awaited;
    uint32_t awaited_count;
};

static void finish(struct routed_cancel *routed)
{
    if (routed->asker != NULL)
        member_send(routed->asker,
                    &(struct record){.type = HERD_LEASE_CANCEL_ANSWERED, .body = BODY_OF(routed->cancel)});
    timer_stop(&routed->keeper->process.loop, &routed->limit);
    table_remove(&routed->keeper->cancels, &routed->node);
    free((void *)routed->awaited);
    free(routed);
}

static void on_limit(struct timer *timer)
{
    struct routed_cancel *routed = CONTAINER_OF(timer, struct routed_cancel, limit);
    for (uint32_t i = 0; i < routed->awaited_count; i++)
        member_check_on(routed->awaited[i]);
    finish(routed);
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

static void pass_on(struct routed_cancel *routed, struct member *member)
{
    struct herd_cancel cancel = routed->cancel;
    cancel.ticket = routed->node.hash;
    member_send(member, &(struct record){.type = HERD_LEASE_CANCEL_CLIENT, .body = BODY_OF(cancel)});
    routed->awaited = (struct member **)memory_resize((void *)routed->awaited,
                                                      (routed->awaited_count + 1) * sizeof(struct member *));
    routed->awaited[routed->awaited_count++] = member;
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
    struct routed_cancel *routed = memory_zeroed(sizeof *routed);
    *routed = (struct routed_cancel){
        .keeper = keeper, .asker = asker, .cancel = *cancel, .limit.expired = on_limit};
    table_insert(&keeper->cancels, &routed->node, ++keeper->last_ticket);

    bool found = false;
    LIST_EACH (link, &keeper->members) {
        struct member *member = CONTAINER_OF(link, struct member, link);
        bool shown = !member->identity.off_board && shows_client(member, cancel);
        if (shown || member->identity.off_board)
            pass_on(routed, member);
        found |= shown;
    }
    if (!found && cancel->backend_id == 0)
        forward_if_foreign(keeper, cancel);

    if (routed->awaited_count == 0 || keeper->cancels.count > ROUTED_MAX)
        finish(routed);
    else
        timer_start(&keeper->process.loop, &routed->limit, keeper->process.loop.now_ns + ANSWER_WITHIN_NS);
}

static void stop_awaiting(struct routed_cancel *routed, const struct member *member)
{
    for (uint32_t i = 0; i < routed->awaited_count; i++) {
        if (routed->awaited[i] == member)
            routed->awaited[i] = routed->awaited[--routed->awaited_count];
    }
    if (routed->awaited_count == 0)
        finish(routed);
}

void cancels_done(struct member *member, const struct herd_cancel *answer)
{
    struct table_node *node = table_find(&member->keeper->cancels, answer->ticket);
    if (node == NULL)
        return;
    struct routed_cancel *routed = CONTAINER_OF(node, struct routed_cancel, node);
    if (answer->server_pid != 0)
        routed->cancel.server_pid = answer->server_pid;
    stop_awaiting(routed, member);
}

void cancels_forget_member(struct member *member)
{
    const struct table *cancels = &member->keeper->cancels;
    for (struct table_node *node = table_walk(cancels, NULL); node != NULL;) {
        struct routed_cancel *routed = CONTAINER_OF(node, struct routed_cancel, node);
        node = table_walk(cancels, node);
        if (routed->asker == member)
            routed->asker = NULL;
        stop_awaiting(routed, member);
    }
}
