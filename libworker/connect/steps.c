/* Taking an attempt through its steps, from its start to its handler. */
#include <stdlib.h>

#include "base/clock.h"
#include "connect/attempt.h"
#include "credentials/digest.h"
#include "protocol/frame.h"

static const uint64_t CANCEL_TIMEOUT_NS = 10 * SECOND;

void connect_abandon(struct connect_attempt *attempt)
{
    task_cancel(&attempt->start);
    timer_stop(&attempt->connector->process->loop, &attempt->timer);
    question_withdraw(&attempt->question);
    stream_close(&attempt->stream);
    credentials_release(&attempt->exchange);
    secret_free(attempt->password_to_check);
    secret_free(attempt->fetched_password);
    buffer_release(&attempt->parameters);
    buffer_release(&attempt->error);
    buffer_release(&attempt->reported);
    buffer_release(&attempt->query.settings);
    buffer_release(&attempt->query.undo);
    free(attempt);
}

static void finish(struct connect_attempt *attempt)
{
    bool opened = attempt->outcome == CONNECT_OPENED;
    struct frame error = {0};
    if (!opened || attempt->cancel_finished != NULL) {
        frame_peek(buffer_bytes(&attempt->error), &error);
        stream_close(&attempt->stream);
    }
    if (attempt->cancel_finished != NULL) {
        attempt->cancel_finished(attempt->context, opened);
    } else {
        struct connect_result result = {
            .outcome = attempt->outcome,
            .error = error.body,
            .stream = opened ? &attempt->stream : NULL,
            .parameters = buffer_bytes(&attempt->reported),
            .server_pid = attempt->server_pid,
            .cancel_key = attempt->cancel_key,
            .address = attempt->address,
        };
        attempt->handlers.finished(attempt->context, &result);
    }
    connect_abandon(attempt);
}

static bool await_close(struct connect_attempt *attempt)
{
    struct stream *stream = &attempt->stream;
    bool spoke = stream_fill(stream, BUFFER_SMALL);
    if (!spoke && !stream->ended)
        return false;
    attempt->outcome = spoke || stream->broken ? CONNECT_UNREACHABLE : CONNECT_OPENED;
    connect_go_to(attempt, CONNECT_OVER);
    return true;
}

static bool take_step(struct connect_attempt *attempt)
{
    switch (attempt->step) {
    case CONNECT_NOT_BEGUN:
        return connect_socket(attempt);
    case CONNECT_IN_PROGRESS:
        return connect_check_socket(attempt);
    case CONNECT_ASKED_FOR_TLS:
        return connect_read_tls_answer(attempt);
    case CONNECT_HANDSHAKE:
        return connect_shake_hands(attempt);
    case CONNECT_FIRST_PACKET:
        connect_send_first_packet(attempt);
        return true;
    case CONNECT_AUTHENTICATING:
    case CONNECT_STARTING:
    case CONNECT_QUERYING:
        return connect_read_message(attempt);
    case CONNECT_LEAVING:
        return connect_query_await_exit(attempt);
    case CONNECT_CANCEL_SENT:
        return await_close(attempt);
    case CONNECT_WAITING:
    case CONNECT_OVER:
        break;
    }
    return false;
}

static void run(struct connect_attempt *attempt)
{
    while (take_step(attempt))
        continue;
    buffer_trim(&attempt->stream.in);
    if (attempt->step == CONNECT_OVER)
        finish(attempt);
}

static void on_start(struct task *task)
{
    run(CONTAINER_OF(task, struct connect_attempt, start));
}

static void on_timeout(struct timer *timer)
{
    struct connect_attempt *attempt = CONTAINER_OF(timer, struct connect_attempt, timer);
    if (attempt->step == CONNECT_QUERYING)
        connect_fail(attempt, CONNECT_REFUSED, "57014", "connect_query took longer than connect_timeout");
    else if (attempt->connector->process->loop.now_ns < attempt->deadline_ns)
        connect_give_up_address(attempt, "timeout expired");
    else
        connect_fail(attempt, CONNECT_UNREACHABLE, "08006", "timeout expired");
    run(attempt);
}

static struct connect_attempt *create(struct connector *connector, const struct herd_pool_key *pool,
                                      void *context)
{
    struct loop *loop = &connector->process->loop;
    struct connect_attempt *attempt = memory_zeroed(sizeof *attempt);
    attempt->connector = connector;
    attempt->resume = run;
    attempt->pool = *pool;
    attempt->context = context;
    attempt->outcome = CONNECT_UNREACHABLE;
    attempt->stream.watch.fd = -1;
    attempt->start.run = on_start;
    attempt->timer.expired = on_timeout;
    uint64_t timeout_ns = connect_backend(attempt)->login.connect_timeout_ns;
    attempt->deadline_ns = loop->now_ns + (timeout_ns > 0 ? timeout_ns : UINT64_MAX / 4);
    task_schedule(loop, &attempt->start);
    return attempt;
}

struct connect_attempt *connect_start(struct connector *connector, const struct herd_pool_key *pool,
                                      struct bytes parameters, const struct connect_handlers *handlers,
                                      void *context)
{
    struct connect_attempt *attempt = create(connector, pool, context);
    attempt->handlers = *handlers;
    buffer_append(&attempt->parameters, parameters.data, parameters.size);
    return attempt;
}

struct connect_attempt *connect_cancel(struct connector *connector, const struct herd_lease *lease,
                                       void (*finished)(void *context, bool delivered), void *context)
{
    struct connect_attempt *attempt = create(connector, &lease->pool, context);
    attempt->cancel_finished = finished;
    attempt->address = lease->address;
    attempt->wants_tls = (lease->flags & HERD_LEASE_TLS) != 0;
    attempt->server_pid = lease->server_pid;
    attempt->cancel_key = lease->cancel_key;
    uint64_t latest_ns = connector->process->loop.now_ns + CANCEL_TIMEOUT_NS;
    if (attempt->deadline_ns > latest_ns)
        attempt->deadline_ns = latest_ns;
    return attempt;
}
