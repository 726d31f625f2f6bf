/* The fork server: a bare interpreter that has entered C, and forks the keeper and the workers. */
#pragma once
#include "pgherd/types.h"

enum herd_fork_record {
    /* To the fork server. */
    /* herd_fork_child, slot only, which decides between a keeper, a notifier and a worker.
     * fds: the child's end of its mailbox to the supervisor, then the scoreboard. Answered by SPAWNED. */
    HERD_FORK_SPAWN = 0x501,
    /* No body; fd: the pidfd of a child of an earlier fork server, to be told of the supervisor's death too.
     */
    HERD_FORK_ADOPT = 0x502,

    /* From it. */
    HERD_FORK_SPAWNED = 0x581, /* herd_fork_child; fd: its pidfd. Or no fd, a pid of 0 and an `error`. */
    HERD_FORK_EXITED = 0x582   /* herd_fork_child, with its `status`: it has been reaped */
};

struct herd_fork_child {
    uint32_t slot;
    int32_t pid;
    int32_t error;  /* an errno */
    int32_t status; /* as from waitpid() */
};

/* Never returns. `supervisor_pid` is the caller's parent: when that process ends, the fork server sends
 * SIGTERM to its children and exits. When `mailbox_fd` is closed, it exits after its last child. It ignores
 * SIGTERM, SIGINT and SIGHUP, and its children outlive it if it is killed. It raises its own limit on
 * descriptors. */
void herd_fork_server_run(int mailbox_fd, int supervisor_pid);
