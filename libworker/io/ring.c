/* liburing would be one more thing to install before `pip install`, for the three calls that are used here.
 */
#include "io/ring.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if __has_include(<linux/io_uring.h>)
#include <linux/io_uring.h>
#endif

#ifdef IORING_SETUP_DEFER_TASKRUN

struct ring {
    int fd;
    uint8_t *queues; /* one mapping holds both, at the offsets in `layout` */
    size_t queues_size;
    struct io_uring_sqe *requests;
    struct io_uring_params layout;
};

static uint32_t *word_at(const struct ring *ring, uint32_t offset)
{
    return (uint32_t *)(void *)(ring->queues + offset);
}

static void *map(const struct ring *ring, size_t size, off_t part)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ring->fd, part);
    return address == MAP_FAILED ? NULL : address;
}

struct ring *ring_open(void)
{
    struct ring *ring = memory_zeroed(sizeof *ring);
    ring->layout.flags = IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
    ring->fd = (int)syscall(SYS_io_uring_setup, RING_SIZE, &ring->layout);
    if (ring->fd >= 0) {
        size_t requests_end = ring->layout.sq_off.array + RING_SIZE * sizeof(uint32_t);
        size_t results_end = ring->layout.cq_off.cqes + ring->layout.cq_entries * sizeof(struct io_uring_cqe);
        ring->queues_size = requests_end > results_end ? requests_end : results_end;
        ring->queues = map(ring, ring->queues_size, IORING_OFF_SQ_RING);
        ring->requests = map(ring, RING_SIZE * sizeof *ring->requests, IORING_OFF_SQES);
    }
    if (ring->queues == NULL || ring->requests == NULL) {
        int cause = errno;
        ring_close(ring);
        errno = cause;
        return NULL;
    }
    for (uint32_t i = 0; i < RING_SIZE; i++)
        word_at(ring, ring->layout.sq_off.array)[i] = i;
    return ring;
}

void ring_close(struct ring *ring)
{
    if (ring == NULL)
        return;
    if (ring->queues != NULL)
        munmap(ring->queues, ring->queues_size);
    if (ring->requests != NULL)
        munmap(ring->requests, RING_SIZE * sizeof *ring->requests);
    if (ring->fd >= 0)
        close(ring->fd);
    free(ring);
}

/* Returns how many results there were. */
static uint32_t collect(struct ring *ring, struct ring_transfer *transfers)
{
    const struct io_uring_cqe *results = (const void *)(ring->queues + ring->layout.cq_off.cqes);
    uint32_t *head = word_at(ring, ring->layout.cq_off.head);
    uint32_t first = *head;
    uint32_t end = __atomic_load_n(word_at(ring, ring->layout.cq_off.tail), __ATOMIC_ACQUIRE);
    for (uint32_t at = first; at != end; at++) {
        const struct io_uring_cqe *result = &results[at & (ring->layout.cq_entries - 1)];
        transfers[result->user_data].done = result->res > 0 ? (uint32_t)result->res : 0;
    }
    __atomic_store_n(head, end, __ATOMIC_RELEASE);
    return end - first;
}

void ring_run(struct ring *ring, enum ring_direction direction, struct ring_transfer *transfers, size_t count)
{
    assert(count <= RING_SIZE);
    uint32_t *tail = word_at(ring, ring->layout.sq_off.tail);
    uint32_t first = *tail;
    for (uint32_t i = 0; i < count; i++) {
        transfers[i].done = 0;
        ring->requests[(first + i) % RING_SIZE] = (struct io_uring_sqe){
            .opcode = direction == RING_SEND ? IORING_OP_SEND : IORING_OP_RECV,
            .fd = transfers[i].fd,
            .addr = (uintptr_t)transfers[i].data,
            .len = transfers[i].size,
            /* Without MSG_DONTWAIT a ring waits, even on a non-blocking socket. */
            .msg_flags = direction == RING_SEND ? MSG_DONTWAIT | MSG_NOSIGNAL : MSG_DONTWAIT,
            .user_data = i,
        };
    }
    __atomic_store_n(tail, first + (uint32_t)count, __ATOMIC_RELEASE);
    syscall(SYS_io_uring_enter, ring->fd, count, 0, 0, NULL, 0);

    /* A kernel that is short of memory takes only some. The rest must not run with the next batch. */
    uint32_t taken = __atomic_load_n(word_at(ring, ring->layout.sq_off.head), __ATOMIC_ACQUIRE) - first;
    __atomic_store_n(tail, first + taken, __ATOMIC_RELEASE);
    for (uint32_t over = collect(ring, transfers); over < taken; over += collect(ring, transfers))
        syscall(SYS_io_uring_enter, ring->fd, 0, taken - over, IORING_ENTER_GETEVENTS, NULL, 0);
}

#else /* built against the headers of an older kernel */

struct ring *ring_open(void)
{
    errno = ENOSYS;
    return NULL;
}

void ring_close(struct ring *ring)
{
    assert(ring == NULL);
}

void ring_run(struct ring *ring, enum ring_direction direction, struct ring_transfer *transfers, size_t count)
{
    (void)direction, (void)transfers, (void)count;
    assert(ring != NULL);
}

#endif
