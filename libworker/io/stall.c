#include "io/stall.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* from Linux 6.15 */
#endif

enum {
    PROBES_PER_TIMEOUT = 8,
    LEAST_PROBE_INTERVAL_MS = 1000, /* the kernel's */
    UNANSWERED_PROBES = 2           /* one may be lost, or on its way */
};

static void set_option(int fd, int name, uint32_t value)
{
    setsockopt(fd, IPPROTO_TCP, name, &value, sizeof value);
}

static void lift(int fd, uint32_t *lifted_ms)
{
    socklen_t size = sizeof *lifted_ms;
    if (getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, lifted_ms, &size) != 0 || *lifted_ms == 0)
        return;
    set_option(fd, TCP_USER_TIMEOUT, 0);
    /* Where this fails, probes back off to one in two minutes, and a silent peer is found out that much
     * later. */
    uint32_t interval_ms = *lifted_ms / PROBES_PER_TIMEOUT;
    set_option(fd, TCP_RTO_MAX_MS,
               interval_ms > LEAST_PROBE_INTERVAL_MS ? interval_ms : LEAST_PROBE_INTERVAL_MS);
}

static void restore(int fd, uint32_t *lifted_ms)
{
    set_option(fd, TCP_USER_TIMEOUT, *lifted_ms);
    *lifted_ms = 0;
}

bool stall_review(int fd, uint32_t *lifted_ms)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    /* Retransmissions are rightly timed by the kernel. */
    bool is_stalled = info.tcpi_notsent_bytes > 0 && info.tcpi_retransmits == 0;
    if (*lifted_ms == 0) {
        if (is_stalled)
            lift(fd, lifted_ms);
    } else if (!is_stalled) {
        restore(fd, lifted_ms);
    } else if (info.tcpi_probes >= UNANSWERED_PROBES && info.tcpi_last_ack_recv >= *lifted_ms) {
        restore(fd, lifted_ms);
        shutdown(fd, SHUT_RDWR);
        return false;
    }
    return info.tcpi_notsent_bytes > 0 || info.tcpi_unacked > 0;
}
