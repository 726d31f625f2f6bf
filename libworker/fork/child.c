#include "fork/child.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "keeper/keeper.h"
#include "notifier/notifier.h"
#include "pgherd/board.h"
#include "worker/worker.h"

enum {
    SUPERVISOR_FD = 3,
    BOARD_FD = 4,
    FIRST_FREE_FD = 5
};

static bool close_listed_from(int first)
{
    DIR *directory = opendir("/proc/self/fd");
    if (directory == NULL)
        return false;
    for (const struct dirent *entry = readdir(directory); entry != NULL; entry = readdir(directory)) {
        long fd = strtol(entry->d_name, NULL, 10);
        if (fd >= first && fd != dirfd(directory))
            close((int)fd);
    }
    closedir(directory);
    return true;
}

void close_descriptors_from(int first)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    /* Before Linux 5.9, or under a seccomp filter of that time. Trying every number takes a million calls. */
    if (close_listed_from(first))
        return;
    for (long fd = sysconf(_SC_OPEN_MAX); fd >= first; fd--)
        close((int)fd);
}

void child_run(uint32_t slot, int supervisor_fd, int board_fd)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    bool is_notifier = slot >= HERD_FIRST_NOTIFIER_SLOT;
    prctl(PR_SET_NAME, slot == HERD_KEEPER_SLOT ? "pgherd-keeper"
                       : is_notifier            ? "pgherd-notifier"
                                                : "pgherd-worker");

    /* The fork server's own descriptors hold these two numbers, so neither argument can. */
    if (dup3(supervisor_fd, SUPERVISOR_FD, O_CLOEXEC) < 0 || dup3(board_fd, BOARD_FD, O_CLOEXEC) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
        LOG_ERROR("dup3() or prctl(NO_NEW_PRIVS) failed in a new process: %m");
        _exit(EXIT_FAILURE);
    }
    close_descriptors_from(FIRST_FREE_FD);

    /* Not exit(): the handlers that it runs belong to the interpreter. */
    _exit(slot == HERD_KEEPER_SLOT
              ? keeper_main(SUPERVISOR_FD, BOARD_FD)
              : (is_notifier ? notifier_main : worker_main)(slot, SUPERVISOR_FD, BOARD_FD));
}
