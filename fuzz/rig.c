#include "rig.h"

#include <assert.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"

enum {
    MAX_TURNS = 10000, /* with the clock standing still, more is a livelock */
    MAX_SNAPSHOT_SIZE = 1 << 20
};

/* Far ahead of the real clock, so that the loop's timerfd never rings. */
static uint64_t now_ns = UINT64_C(1000000000) * SECOND;
static uint64_t random_state;

int rig_clock_gettime(clockid_t clock, struct timespec *now);

/* The build puts this in the place of clock_gettime(). */
int rig_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = (struct timespec){(time_t)(now_ns / SECOND), (long)(now_ns % SECOND)};
    return 0;
}

void rig_pass_time(uint64_t duration_ns)
{
    now_ns += duration_ns;
}

void rig_seed_random(uint64_t seed)
{
    random_state = seed;
}

uint64_t random_u64(void)
{
    random_state *= UINT64_C(6364136223846793005);
    return random_state ^ random_state >> 32;
}

void random_fill(void *target, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)target)[i] = (uint8_t)random_u64();
}

bool rig_next_move(struct reader *script, struct move *move)
{
    uint8_t code = read_u8(script);
    size_t size = read_u16(script);
    *move = (struct move){code & 7U, code >> 3, read_bytes(script, size_min(size, script->left))};
    return !script->failed;
}

int rig_open_snapshot(const char *name)
{
    char path[4096];
    const char *directory = getenv("FUZZ_SNAPSHOTS");
    (void)snprintf(path, sizeof path, "%s/%s", directory != NULL ? directory : "build/fuzz/snapshots", name);
    int file = open(path, O_RDONLY);
    int copy = memfd_create("snapshot", 0);
    assert(file >= 0 && sendfile(copy, file, NULL, MAX_SNAPSHOT_SIZE) > 0);
    close(file);
    return copy;
}

int rig_listen_as_backends(int snapshot_fd)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof place;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    /* Closing resets, or ports would run out in TIME_WAIT. */
    setsockopt(listener, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    assert(bind(listener, (struct sockaddr *)&place, size) == 0 && listen(listener, 64) == 0 &&
           getsockname(listener, (struct sockaddr *)&place, &size) == 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    struct herd_address address = {.size = size};
    memcpy(address.bytes, &place, size);
    const struct herd_settings *settings = snapshot_map(snapshot_fd);
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    for (size_t i = 0; i < settings->backends.count; i++)
        assert(pwrite(snapshot_fd, &address, sizeof address, backends[i].addresses.offset) == sizeof address);
    snapshot_unmap(settings);
    return listener;
}

static void discard_line(void *context, enum herd_log_level level, const char *text)
{
    (void)context;
    (void)level;
    if (getenv("FUZZ_LOG") != NULL)
        (void)fprintf(stderr, "%s\n", text);
}

void rig_discard_log(void)
{
    log_set_sink(discard_line, NULL);
}

void rig_send(int fd, struct bytes data)
{
    if (fd >= 0 && data.size > 0)
        send(fd, data.data, data.size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void rig_hang_up(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int rig_connect(int *far_end)
{
    int ends[2];
    rig_hang_up(far_end);
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    *far_end = ends[1];
    return ends[0];
}

static void do_nothing(struct task *task)
{
    (void)task;
}

void rig_settle(struct loop *loop, void (*between)(void))
{
    struct task keep_awake = {.run = do_nothing};
    struct pollfd events = {.fd = loop->epoll_fd, .events = POLLIN};
    int turns = 0;
    do {
        assert(++turns < MAX_TURNS);
        task_schedule(loop, &keep_awake);
        loop_turn(loop);
        between();
    } while (!list_is_empty(&loop->tasks) || poll(&events, 1, 0) > 0);
}
