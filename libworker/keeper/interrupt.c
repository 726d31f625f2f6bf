#include "keeper/interrupt.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "protocol/cancel_request.h"

static void on_connected(struct watch *watch, uint32_t events)
{
    (void)events;
    struct interrupt *interrupt = CONTAINER_OF(watch, struct interrupt, watch);
    struct buffer request = {0};
    cancel_write(&request, interrupt->server_pid, interrupt->cancel_key);
    send(watch->fd, buffer_data(&request), buffer_size(&request), MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_release(&request);
    interrupt_stop(interrupt);
}

void interrupt_init(struct interrupt *interrupt, struct loop *loop)
{
    *interrupt = (struct interrupt){.watch = {-1, on_connected}, .loop = loop};
}

void interrupt_start(struct interrupt *interrupt, const struct herd_lease *lease)
{
    interrupt_stop(interrupt);
    interrupt->server_pid = lease->server_pid;
    interrupt->cancel_key = lease->cancel_key;

    struct sockaddr_storage address = {0};
    size_t size = size_min(lease->address.size, sizeof lease->address.bytes);
    memcpy(&address, lease->address.bytes, size);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        LOG_WARNING("socket() for cancelling server process %u failed: %m", lease->server_pid);
        return;
    }
    interrupt->watch.fd = fd;
    if ((connect(fd, (struct sockaddr *)&address, (socklen_t)size) != 0 && errno != EINPROGRESS) ||
        !loop_watch(interrupt->loop, &interrupt->watch, EPOLLOUT)) {
        close(fd);
        interrupt->watch.fd = -1;
    }
}

void interrupt_stop(struct interrupt *interrupt)
{
    if (interrupt->watch.fd < 0)
        return;
    loop_forget(interrupt->loop, &interrupt->watch);
    close(interrupt->watch.fd);
    interrupt->watch.fd = -1;
}
