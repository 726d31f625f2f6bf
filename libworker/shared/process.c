#include "shared/process.h"

#include <unistd.h>

#include "base/log.h"

bool process_start(struct process *process, uint32_t slot, int supervisor_fd, int board_fd,
                   void (*received)(struct mailbox *, struct record *), void (*ended)(struct mailbox *))
{
    if (!loop_init(&process->loop))
        return false;
    mailbox_init(&process->supervisor, &process->loop, received, ended);
    if (!mailbox_open(&process->supervisor, supervisor_fd))
        return false;
    mailbox_carry_log(&process->supervisor);

    process->board = board_attach(board_fd, slot);
    if (process->board == NULL)
        return false;
    process->slot = board_slot(process->board, slot);
    process->slot->pid = (uint32_t)getpid();
    process->slot->started_ns = process->loop.now_ns;
    process->slot->idle_since_ns = process->loop.now_ns;
    process->slot->clients_served = 0;
    return true;
}

bool process_take_settings(struct process *process, struct record *order)
{
    const struct herd_settings *settings = snapshot_map(order->fd_count > 0 ? order->fds[0] : -1);
    if (settings == NULL)
        return false;
    snapshot_unmap(process->settings);
    process->settings = settings;
    log_set_level((enum herd_log_level)settings->log_level);
    return true;
}

void process_confirm_settings(struct process *process)
{
    process->slot->generation = process->settings->generation;
    mailbox_post_token(&process->supervisor, HERD_EVENT_APPLIED, process->settings->generation);
}
