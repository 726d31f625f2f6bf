/* What every part of a worker or of the keeper works with. */
#pragma once
#include "base/snapshot.h"
#include "io/loop.h"
#include "io/mailbox.h"
#include "shared/board.h"

struct process {
    struct loop loop;
    struct mailbox supervisor;
    const struct herd_settings *settings; /* never NULL once the parts exist */
    struct board *board;
    struct herd_slot *slot; /* its own */
};

/* Set up the loop, the board and the log, and fill in the slot. Takes both descriptors over. */
MUST_CHECK bool process_start(struct process *process, uint32_t slot, int supervisor_fd, int board_fd,
                              void (*received)(struct mailbox *, struct record *),
                              void (*ended)(struct mailbox *));

/* Replace `settings` with the snapshot of an ORDER_SETTINGS. Returns false if the old ones stay. */
MUST_CHECK bool process_take_settings(struct process *process, struct record *order);

/* Tell the board and the supervisor that every part now runs `settings`. */
void process_confirm_settings(struct process *process);
