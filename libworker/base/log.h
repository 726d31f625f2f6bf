/* Logging. Lines go to a sink that never blocks; each call site may log a burst, and then one line a second.
 */
#pragma once
#include <stdint.h>

#include "pgherd/types.h"

struct log_site {
    uint64_t busy_until_ns;
    uint32_t suppressed;
};

typedef void log_sink(void *context, enum herd_log_level level, const char *text);

/* Until a sink is set, lines go to standard error. */
void log_set_sink(log_sink *sink, void *context);
void log_set_level(enum herd_log_level level);

__attribute__((cold, format(printf, 3, 4))) void log_write(struct log_site *site, enum herd_log_level level,
                                                           const char *format, ...);

#define LOG_AT(level, ...)                                                                                   \
    do {                                                                                                     \
        static struct log_site site;                                                                         \
        log_write(&site, level, __VA_ARGS__);                                                                \
    } while (0)

#define LOG_DEBUG(...) LOG_AT(HERD_LOG_DEBUG, __VA_ARGS__)
#define LOG_INFO(...) LOG_AT(HERD_LOG_INFO, __VA_ARGS__)
#define LOG_WARNING(...) LOG_AT(HERD_LOG_WARNING, __VA_ARGS__)
#define LOG_ERROR(...) LOG_AT(HERD_LOG_ERROR, __VA_ARGS__)
