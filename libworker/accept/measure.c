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

void herd_sight_idle_workers(struct herd_board *board, struct herd_sighting *sightings, uint32_t first,
                             uint32_t count, uint32_t slot_limit)
{
    for (uint32_t step = 0; step < count && step < slot_limit; step++) {
        uint32_t index = (first + step) % slot_limit;
        const struct herd_slot *slot = herd_board_slot(board, index);
        if (slot == NULL || index == HERD_KEEPER_SLOT)
            continue;
        uint32_t pid = slot->pid;
        uint64_t idle_from = __atomic_load_n(&slot->accept.idle_from_switch, __ATOMIC_ACQUIRE);
        if (idle_from == 0 || slot->state != HERD_WORKER_SPARE)
            continue;
        uint64_t switches = voluntary_switches_of(pid);
        /* Its present sleep has not ended in a wake-up yet. */
        if (switches > idle_from)
            sightings[index] = (struct herd_sighting){pid, idle_from, switches - idle_from};
    }
}

uint64_t herd_count_unseen_wakeups(struct herd_board *board, const struct herd_sighting *sightings,
                                   uint32_t slot_limit)
{
    uint64_t total = 0;
    for (uint32_t index = 0; index < slot_limit && index < HERD_SLOTS; index++) {
        const struct herd_slot *slot = herd_board_slot(board, index);
        uint64_t idle_from = __atomic_load_n(&slot->accept.idle_from_switch, __ATOMIC_ACQUIRE);
        if (slot->pid == sightings[index].pid && idle_from == sightings[index].idle_from_switch)
            total += sightings[index].wakeups;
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
