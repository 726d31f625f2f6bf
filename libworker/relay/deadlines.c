#include "relay/deadlines.h"

#include "base/clock.h"
#include "pool/queue.h"
#include "relay/activity.h"
#include "relay/cancel.h"
#include "relay/keeping.h"
#include "relay/lifecycle.h"
#include "relay/wait_reason.h"
#include "session/work.h"

/* A direct login to a server that is down fails at once, so one through the pooler does not wait for long. */
static const uint64_t LOGIN_FAILOVER_MAX_NS = 3 * SECOND;
static const uint64_t CANCEL_GRACE_NS = 5 * SECOND;
static const uint64_t UNUSED_PERMIT_NS = 250 * MILLISECOND;
static const uint64_t OPEN_BATCH_NS = SECOND;
static const uint64_t NEVER = UINT64_MAX;

static enum herd_client_state state_of(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    if (!client->started)
        return HERD_CLIENT_GREETING;
    if (client->waiter.kind != WAIT_NONE)
        return HERD_CLIENT_WAITING;
    if (client->pending->is_held)
        return HERD_CLIENT_ACTIVE;
    if (assignment == NULL)
        return HERD_CLIENT_IDLE;
    const struct session *session = &assignment->session;
    bool is_own_work =
        session->work.finish != NULL && session->work.audience == INTERNAL && !assignment->ready_held;
    bool is_affected = !is_own_work || buffer_size(&client->stream.in) > 0;
    if (assignment_is_reserved(assignment) || (!pipeline_is_empty(&session->pipeline) && is_affected))
        return HERD_CLIENT_ACTIVE;
    return assignment_client_is_idle(assignment) || assignment_is_between_transactions(assignment)
               ? HERD_CLIENT_IDLE
               : HERD_CLIENT_IDLE_IN_TRANSACTION;
}

static uint64_t after(uint64_t since_ns, int64_t limit_ns)
{
    return limit_ns == 0 ? NEVER : since_ns + (uint64_t)limit_ns;
}

static uint64_t earlier(uint64_t left, uint64_t right)
{
    return left < right ? left : right;
}

static bool needs_server(const struct client *client)
{
    return client->waiter.kind == WAIT_SERVER || client->waiter.kind == WAIT_TURN;
}

static uint64_t failover_deadline(const struct client *client)
{
    if (!pool_is_troubled(client->pool) || client->pool->rules.paused || !needs_server(client))
        return NEVER;
    uint64_t deadline = after(client->waiter.since_ns, client->pool->rules.settings.failover_timeout_ns);
    return client->started ? deadline : earlier(deadline, client->waiter.since_ns + LOGIN_FAILOVER_MAX_NS);
}

static uint64_t patience_deadline(const struct client *client)
{
    return earlier(after(client->waiter.since_ns, client->pool->rules.settings.wait_timeout_ns),
                   failover_deadline(client));
}

static uint64_t notice_deadline(const struct client *client)
{
    bool may_speak = client->started && !client->pending->noticed &&
                     (client->assignment == NULL || pipeline_is_empty(&client->assignment->session.pipeline));
    return may_speak ? after(client->waiter.since_ns, client->pool->rules.settings.wait_notice_ns) : NEVER;
}

/* The clients that have the servers may be waiting for this very permit, so it is offered round. */
static uint64_t permit_deadline(const struct client *client)
{
    bool is_unused = client->pending->permitted_ns != 0 && needs_server(client) && client->may_pin;
    return is_unused ? client->pending->permitted_ns + UNUSED_PERMIT_NS : NEVER;
}

static uint64_t query_deadline(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    if (assignment == NULL || pipeline_is_empty(&assignment->session.pipeline))
        return NEVER;
    if (assignment->timing.timed_out_ns != 0)
        return assignment->timing.timed_out_ns + CANCEL_GRACE_NS;
    return after(assignment->timing.busy_since_ns, client->pool->rules.settings.query_timeout_ns);
}

static uint64_t wait_deadline(const struct client *client)
{
    return earlier(earlier(patience_deadline(client), notice_deadline(client)), permit_deadline(client));
}

/* A server that the client keeps for good enforces its idle_session_timeout by itself. */
static uint64_t session_deadline(const struct client *client)
{
    bool is_servers = client->assignment != NULL && !client->session.tracked;
    return is_servers
               ? NEVER
               : after(client->entry->since_ns, (int64_t)client_session_idle_timeout_ns(&client->session));
}

static uint64_t idle_deadline(const struct client *client)
{
    return earlier(after(client->entry->since_ns, client->pool->rules.settings.client_idle_timeout_ns),
                   session_deadline(client));
}

static uint64_t idle_in_transaction_deadline(const struct client *client)
{
    int64_t limit_ns = client->pool->rules.settings.idle_in_transaction_timeout_ns;
    uint64_t deadline = after(client->entry->since_ns, limit_ns);
    return keeping_has_only_prepared(client->assignment)
               ? earlier(deadline, client->entry->since_ns + OPEN_BATCH_NS)
               : deadline;
}

/* The one limit that spans states. */
static uint64_t transaction_deadline(const struct client *client)
{
    int64_t limit_ns = client->pool->rules.settings.transaction_timeout_ns;
    if (limit_ns == 0 || client->assignment == NULL || client->assignment->timing.transaction_since_ns == 0)
        return NEVER;
    return after(client->assignment->timing.transaction_since_ns, limit_ns);
}

static void on_wait_deadline(struct client *client)
{
    if (permit_deadline(client) <= client_now(client)) {
        queue_withdraw(client->pool, &client->waiter);
        turns_give_up(&client->waiter);
        client_count_pins(client);
        client_wake(client); /* it asks again, and keeps its seniority */
    } else if (patience_deadline(client) > client_now(client)) {
        wait_reason_give_notice(client);
    } else if (client->started || client->assignment == NULL) {
        wait_reason_end_wait(client);
    } else {
        client_fail(client, "08006", NULL,
                    "pgherd timed out waiting for the server to accept the start-up settings");
    }
}

static void on_query_deadline(struct client *client)
{
    if (client->assignment->timing.timed_out_ns != 0) {
        client_fail(client, "57014", NULL,
                    "terminating connection: a statement outlasted pool.query_timeout, and "
                    "could not be cancelled");
        return;
    }
    activity_report(client, HERD_INCIDENT_QUERY_TIMEOUT, "a statement was cancelled at pool.query_timeout");
    client->assignment->timing.timed_out_ns = client_now(client);
    cancel_client_statement(client);
    client_wake(client);
}

static void on_idle_deadline(struct client *client)
{
    activity_report(client, HERD_INCIDENT_IDLE_TIMEOUT, "a client was disconnected for being idle too long");
    client_fail(client, "57P05", NULL, "terminating connection due to %s",
                session_deadline(client) <= client_now(client) ? "idle-session timeout"
                                                               : "pool.client_idle_timeout");
}

static void on_idle_in_transaction_deadline(struct client *client)
{
    if (!keeping_has_only_prepared(client->assignment)) {
        activity_report(client, HERD_INCIDENT_TRANSACTION_TIMEOUT,
                        "a client was disconnected at pool.idle_in_transaction_timeout");
        client_fail(client, "25P03", NULL, "terminating connection due to pool.idle_in_transaction_timeout");
        return;
    }
    work_end_batch(&client->assignment->session);
    assignment_wake(client->assignment);
}

/* A client's state is never set, but derived by state_of(), so this table needs no moves. */
static const struct {
    uint64_t (*deadline)(const struct client *client);
    void (*expired)(struct client *client);
} states[] = {
    [HERD_CLIENT_GREETING] = {wait_deadline, on_wait_deadline},
    [HERD_CLIENT_IDLE] = {idle_deadline, on_idle_deadline},
    [HERD_CLIENT_WAITING] = {wait_deadline, on_wait_deadline},
    [HERD_CLIENT_ACTIVE] = {query_deadline, on_query_deadline},
    [HERD_CLIENT_IDLE_IN_TRANSACTION] = {idle_in_transaction_deadline, on_idle_in_transaction_deadline},
};

static void count_wait(struct client *client, bool begins)
{
    struct herd_application_entry *application = client->waiter.application->entry;
    uint32_t change = begins ? 1 : UINT32_MAX;
    client->relay->process->slot->waiting += change;
    application->waiting += change;
    application->wait_ns += begins ? 0 : client_now(client) - client->entry->since_ns;
}

void deadlines_review(struct client *client)
{
    struct herd_client_entry *entry = client->entry;
    enum herd_client_state state = state_of(client);
    if (state != entry->state) {
        if (state == HERD_CLIENT_WAITING || entry->state == HERD_CLIENT_WAITING)
            count_wait(client, state == HERD_CLIENT_WAITING);
        entry->state = (uint8_t)state;
        entry->since_ns = client_now(client);
    }
    entry->mode = (uint8_t)(client->session.tracked ? client->pool->rules.settings.mode : HERD_MODE_SESSION);
    entry->transaction_since_ns =
        client->assignment != NULL ? client->assignment->timing.transaction_since_ns : 0;

    /* A statement can time out in its Parse or Bind, and so end without ever being executed. */
    if (client->assignment != NULL && pipeline_is_empty(&client->assignment->session.pipeline))
        client->assignment->timing.timed_out_ns = 0;

    /* Internal queries behind a transaction look like the start of the next. */
    if (client->assignment != NULL && state == HERD_CLIENT_IDLE)
        client->assignment->timing.transaction_since_ns = 0;

    /* The reminder is never put off, which would cost a heap operation for each query. */
    uint64_t deadline = earlier(states[state].deadline(client), transaction_deadline(client));
    if (deadline != NEVER)
        timer_ring_by(pool_loop(client->pool), &client->reminder, deadline);
}

void deadlines_on_reminder(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, reminder);
    deadlines_review(client);
    if (transaction_deadline(client) <= client_now(client)) {
        client_fail(client, "25P04", NULL, "terminating connection due to pool.transaction_timeout");
        return;
    }
    enum herd_client_state state = state_of(client);
    if (states[state].deadline(client) > client_now(client))
        return;
    timer_stop(pool_loop(client->pool), timer);
    states[state].expired(client);
}
