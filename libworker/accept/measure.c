#include "pgherd/measure_accept.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns 0 if the process has gone. */
static uint64_t voluntary_switches_of(uint32_t pid)
{
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char text[8192];
    snprintf(text, sizeof text, "/proc/%u/status", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *line = strstr(text, label);
    return line != NULL ? strtoull(line + strlen(label), NULL, 10) : 0;
}

uint64_t herd_count_unseen_wakeups(struct herd_board *board, uint32_t slot_limit)
{
    uint64_t total = 0;
    for (uint32_t index = 1; index < slot_limit && index < HERD_SLOTS; index++) {
        const struct herd_slot *slot = herd_board_slot(board, index);
        uint64_t idle_from = __atomic_load_n(&slot->accept.idle_from_switch, __ATOMIC_ACQUIRE);
        if (idle_from == 0 || slot->state != HERD_WORKER_SPARE)
            continue;
        uint64_t switches = voluntary_switches_of(slot->pid);
        /* Its present sleep has not ended in a wake-up yet. */
        if (switches > idle_from &&
            __atomic_load_n(&slot->accept.idle_from_switch, __ATOMIC_ACQUIRE) == idle_from)
            total += switches - idle_from;
    }
    return total;
}

void herd_accept_and_close_all(int listening_fd)
{
    for (;;) {
        int fd = accept(listening_fd, NULL, NULL);
        if (fd >= 0)
            close(fd);
        else if (errno != EINTR && errno != ECONNABORTED)
            return;
    }
}
