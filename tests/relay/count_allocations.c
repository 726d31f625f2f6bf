/* Preloaded, this counts each process's calls to the allocator in the file that ALLOCATION_COUNTS names: one
 * 32-bit counter for each process id. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PID_LIMIT = 1 << 22
};

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

static uint32_t *counts;

__attribute__((constructor)) static void map_counts(void)
{
    int fd = open(getenv("ALLOCATION_COUNTS"), O_RDWR);
    if (ftruncate(fd, PID_LIMIT * sizeof *counts) != 0)
        abort();
    counts = mmap(NULL, PID_LIMIT * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static void count_call(void)
{
    if (counts != NULL)
        counts[getpid()]++;
}

void *malloc(size_t size)
{
    count_call();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    count_call();
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    count_call();
    return __libc_realloc(block, size);
}
