/* Time, in nanoseconds on CLOCK_MONOTONIC. */
#pragma once
#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline double clock_seconds(uint64_t duration_ns)
{
    return (double)duration_ns / (double)SECOND;
}
