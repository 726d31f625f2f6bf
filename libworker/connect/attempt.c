/* The states of an attempt, and its failure. */
#include "connect/attempt.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "protocol/report.h"

#define TO(step) (1U << (step))

/* Where each step may lead, besides CONNECT_OVER. CONNECT_NOT_BEGUN begins again: at the next address, or
 * after a failure, with or without TLS or with another password. */
static const unsigned MOVES[] = {
    [CONNECT_NOT_BEGUN] = TO(CONNECT_IN_PROGRESS) | TO(CONNECT_NOT_BEGUN),
    [CONNECT_IN_PROGRESS] =
        TO(CONNECT_ASKED_FOR_TLS) | TO(CONNECT_HANDSHAKE) | TO(CONNECT_FIRST_PACKET) | TO(CONNECT_NOT_BEGUN),
    [CONNECT_ASKED_FOR_TLS] = TO(CONNECT_HANDSHAKE) | TO(CONNECT_FIRST_PACKET) | TO(CONNECT_NOT_BEGUN),
    [CONNECT_HANDSHAKE] = TO(CONNECT_FIRST_PACKET),
    [CONNECT_FIRST_PACKET] = TO(CONNECT_AUTHENTICATING) | TO(CONNECT_CANCEL_SENT),
    [CONNECT_AUTHENTICATING] = TO(CONNECT_WAITING) | TO(CONNECT_STARTING),
    [CONNECT_WAITING] = TO(CONNECT_AUTHENTICATING),
    [CONNECT_STARTING] = TO(CONNECT_QUERYING),
    [CONNECT_QUERYING] = TO(CONNECT_LEAVING),
    [CONNECT_LEAVING] = TO(CONNECT_NOT_BEGUN),
    [CONNECT_CANCEL_SENT] = 0,
    [CONNECT_OVER] = TO(CONNECT_NOT_BEGUN) | TO(CONNECT_WAITING),
};

void connect_go_to(struct connect_attempt *attempt, enum connect_step step)
{
    assert(step == CONNECT_OVER || (MOVES[attempt->step] & TO(step)));
    attempt->step = step;
}

const struct herd_backend *connect_backend(const struct connect_attempt *attempt)
{
    static const struct herd_backend REMOVED;
    const struct herd_backend *backend =
        snapshot_backend(attempt->connector->process->settings, attempt->pool.backend_id);
    return backend != NULL ? backend : &REMOVED;
}

void connect_fail(struct connect_attempt *attempt, enum connect_outcome outcome, const char *sqlstate,
                  const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    buffer_release(&attempt->error);
    report_write(&attempt->error, "FATAL", sqlstate, NULL, "could not %s to server %s: %s",
                 outcome == CONNECT_UNREACHABLE ? "connect" : "log in",
                 snapshot_text(attempt->connector->process->settings, connect_backend(attempt)->name), cause);
    attempt->outcome = outcome;
    connect_go_to(attempt, CONNECT_OVER);
}
