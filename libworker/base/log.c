#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

enum {
    BURST_LINES = 20,
    LINE_SIZE = 1024,
    SUFFIX_SIZE = 64
};

static log_sink *current_sink;
static void *sink_context;
static enum herd_log_level threshold = HERD_LOG_INFO;

void log_set_sink(log_sink *sink, void *context)
{
    current_sink = sink;
    sink_context = context;
}

void log_set_level(enum herd_log_level level)
{
    threshold = level;
}

void log_write(struct log_site *site, enum herd_log_level level, const char *format, ...)
{
    if (level < threshold)
        return;
    uint64_t now = clock_now_ns();
    if (site->busy_until_ns > now + BURST_LINES * SECOND) {
        site->suppressed++;
        return;
    }
    site->busy_until_ns = (site->busy_until_ns > now ? site->busy_until_ns : now) + SECOND;

    int saved_errno = errno;
    char line[LINE_SIZE + SUFFIX_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, LINE_SIZE, format, arguments);
    va_end(arguments);
    if (site->suppressed > 0)
        (void)snprintf(line + strlen(line), SUFFIX_SIZE, " (and %u more like it)", site->suppressed);
    site->suppressed = 0;

    if (current_sink != NULL)
        current_sink(sink_context, level, line);
    else
        (void)fprintf(stderr, "pgherd: %s\n", line);
    errno = saved_errno;
}
