/* The state machine of a dial. */
#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "login/dialer.h"
#include "login/digest.h"
#include "wire/frame.h"
#include "wire/report.h"

static const uint64_t CANCEL_TIMEOUT_NS = 10 * SECOND;

#define TO(step) (1U << (step))
#define TO_FIRST_PACKET (TO(DIAL_AUTHENTICATING) | TO(DIAL_CANCEL_SENT))

/* Where each step may lead, besides DIAL_OVER. DIAL_TO_CONNECT begins again: at the next address, or after a
 * failure, with or without TLS or with another password. */
static const unsigned MOVES[] = {
    [DIAL_TO_CONNECT] = TO(DIAL_CONNECTING) | TO(DIAL_TO_CONNECT),
    [DIAL_CONNECTING] = TO(DIAL_ASKED_FOR_TLS) | TO(DIAL_HANDSHAKE) | TO_FIRST_PACKET | TO(DIAL_TO_CONNECT),
    [DIAL_ASKED_FOR_TLS] = TO(DIAL_HANDSHAKE) | TO_FIRST_PACKET | TO(DIAL_TO_CONNECT),
    [DIAL_HANDSHAKE] = TO_FIRST_PACKET,
    [DIAL_AUTHENTICATING] = TO(DIAL_WAITING) | TO(DIAL_STARTING),
    [DIAL_WAITING] = TO(DIAL_AUTHENTICATING),
    [DIAL_STARTING] = 0,
    [DIAL_CANCEL_SENT] = 0,
    [DIAL_OVER] = TO(DIAL_TO_CONNECT) | TO(DIAL_WAITING),
};

void dial_go_to(struct dial *dial, enum dial_step step)
{
    assert(step == DIAL_OVER || (MOVES[dial->step] & TO(step)));
    dial->step = step;
}

const struct herd_backend *dial_backend(const struct dial *dial)
{
    static const struct herd_backend REMOVED;
    const struct herd_backend *backend =
        snapshot_backend(dial->gate->process->settings, dial->pool.backend_id);
    return backend != NULL ? backend : &REMOVED;
}

void dial_fail(struct dial *dial, enum dial_outcome outcome, const char *sqlstate, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    buffer_release(&dial->error);
    report_write(&dial->error, "FATAL", sqlstate, NULL, "could not %s to server %s: %s",
                 outcome == DIAL_UNREACHABLE ? "connect" : "log in",
                 snapshot_text(dial->gate->process->settings, dial_backend(dial)->name), cause);
    dial->outcome = outcome;
    dial_go_to(dial, DIAL_OVER);
}

void dial_abandon(struct dial *dial)
{
    task_cancel(&dial->start);
    timer_stop(&dial->gate->process->loop, &dial->timer);
    question_withdraw(&dial->question);
    stream_close(&dial->stream);
    credentials_release(&dial->exchange);
    secret_free(dial->trial_password);
    secret_free(dial->fetched_password);
    buffer_release(&dial->parameters);
    buffer_release(&dial->error);
    buffer_release(&dial->reported);
    free(dial);
}

static void finish(struct dial *dial)
{
    bool opened = dial->outcome == DIAL_OPENED;
    struct frame error = {0};
    if (!opened || dial->cancel_finished != NULL) {
        frame_peek(buffer_bytes(&dial->error), &error);
        stream_close(&dial->stream);
    }
    if (dial->cancel_finished != NULL) {
        dial->cancel_finished(dial->context, opened);
    } else {
        struct dial_result result = {
            .outcome = dial->outcome,
            .error = error.body,
            .stream = opened ? &dial->stream : NULL,
            .parameters = buffer_bytes(&dial->reported),
            .server_pid = dial->server_pid,
            .cancel_key = dial->cancel_key,
            .address = dial->address,
        };
        dial->handlers.finished(dial->context, &result);
    }
    dial_abandon(dial);
}

static bool await_close(struct dial *dial)
{
    struct stream *stream = &dial->stream;
    bool spoke = stream_fill(stream, BUFFER_SMALL);
    if (!spoke && !stream->ended)
        return false;
    dial->outcome = spoke || stream->broken ? DIAL_UNREACHABLE : DIAL_OPENED;
    dial_go_to(dial, DIAL_OVER);
    return true;
}

static bool take_step(struct dial *dial)
{
    switch (dial->step) {
    case DIAL_TO_CONNECT:
        return dial_connect(dial);
    case DIAL_CONNECTING:
        return dial_check_connected(dial);
    case DIAL_ASKED_FOR_TLS:
        return dial_read_tls_answer(dial);
    case DIAL_HANDSHAKE:
        return dial_shake_hands(dial);
    case DIAL_AUTHENTICATING:
    case DIAL_STARTING:
        return dial_read_message(dial);
    case DIAL_CANCEL_SENT:
        return await_close(dial);
    case DIAL_WAITING:
    case DIAL_OVER:
        break;
    }
    return false;
}

void dial_run(struct dial *dial)
{
    while (take_step(dial))
        continue;
    buffer_trim(&dial->stream.in);
    if (dial->step == DIAL_OVER)
        finish(dial);
}

static void on_start(struct task *task)
{
    dial_run(CONTAINER_OF(task, struct dial, start));
}

static void on_timeout(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, timer);
    if (dial->gate->process->loop.now_ns < dial->deadline_ns)
        dial_give_up_address(dial, "timeout expired");
    else
        dial_fail(dial, DIAL_UNREACHABLE, "08006", "timeout expired");
    dial_run(dial);
}

static struct dial *create(struct gate *gate, const struct herd_pool_key *pool, void *context)
{
    struct loop *loop = &gate->process->loop;
    struct dial *dial = memory_zeroed(sizeof *dial);
    dial->gate = gate;
    dial->pool = *pool;
    dial->context = context;
    dial->outcome = DIAL_UNREACHABLE;
    dial->stream.watch.fd = -1;
    dial->start.run = on_start;
    dial->timer.expired = on_timeout;
    uint64_t timeout_ns = dial_backend(dial)->login.connect_timeout_ns;
    dial->deadline_ns = loop->now_ns + (timeout_ns > 0 ? timeout_ns : UINT64_MAX / 4);
    task_schedule(loop, &dial->start);
    return dial;
}

struct dial *dial_start(struct gate *gate, const struct herd_pool_key *pool, struct bytes parameters,
                        const struct dial_handlers *handlers, void *context)
{
    struct dial *dial = create(gate, pool, context);
    dial->handlers = *handlers;
    buffer_append(&dial->parameters, parameters.data, parameters.size);
    return dial;
}

struct dial *dial_cancel(struct gate *gate, const struct herd_lease *lease,
                         void (*finished)(void *context, bool delivered), void *context)
{
    struct dial *dial = create(gate, &lease->pool, context);
    dial->cancel_finished = finished;
    dial->address = lease->address;
    dial->wants_tls = (lease->flags & HERD_LEASE_TLS) != 0;
    dial->server_pid = lease->server_pid;
    dial->cancel_key = lease->cancel_key;
    uint64_t latest_ns = gate->process->loop.now_ns + CANCEL_TIMEOUT_NS;
    if (dial->deadline_ns > latest_ns)
        dial->deadline_ns = latest_ns;
    return dial;
}
