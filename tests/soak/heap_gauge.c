/* Preloaded beside ASan. A forked process counts the bytes that it has allocated and not freed, in a file
 * that bears its process id. Its resident size would show only the sanitizer's quarantine. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

size_t __sanitizer_get_allocated_size(const volatile void *block);
int __sanitizer_install_malloc_and_free_hooks(void (*allocated)(const volatile void *, size_t),
                                              void (*freed)(const volatile void *));

static int64_t *live_bytes;

static void on_allocated(const volatile void *block, size_t size)
{
    (void)size;
    if (live_bytes != NULL)
        *live_bytes += (int64_t)__sanitizer_get_allocated_size(block);
}

static void on_freed(const volatile void *block)
{
    if (live_bytes != NULL)
        *live_bytes -= (int64_t)__sanitizer_get_allocated_size(block);
}

static void on_forked(void)
{
    live_bytes = NULL;
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("SOAK_GAUGES"), getpid());
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (fd < 0)
        return;
    if (ftruncate(fd, sizeof *live_bytes) == 0) {
        void *gauge = mmap(NULL, sizeof *live_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        live_bytes = gauge == MAP_FAILED ? NULL : gauge;
    }
    close(fd);
}

__attribute__((constructor)) static void install(void)
{
    __sanitizer_install_malloc_and_free_hooks(on_allocated, on_freed);
    pthread_atfork(NULL, NULL, on_forked);
}
