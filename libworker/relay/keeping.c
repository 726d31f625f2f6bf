#include "relay/keeping.h"

#include "base/clock.h"
#include "pool/queue.h"
#include "pool/resting.h"
#include "relay/listening.h"
#include "session/check.h"
#include "session/replay.h"

/* Till then the names that a busy client has used are in every check. */
static const uint64_t SETTLE_WITHIN_NS = SECOND;

/* For a statement that may ask for what the last one left: a sequence's value, or an unknown setting. */
static const uint64_t KEEP_FOR_CODE_NS = SECOND;

static uint64_t now_of(const struct assignment *assignment)
{
    return assignment->relay->process->loop.now_ns;
}

bool keeping_is_needed(const struct assignment *assignment)
{
    const struct client *client = assignment->client;
    if (!assignment->used)
        return false;
    if (assignment_is_on_standby(assignment)) /* where its next write would fail */
        return client->session.pins != 0;
    if (client->session.pins != 0 || client_is_in_session_mode(client))
        return true;
    const struct pool_rules *rules = &client->pool->rules;
    return assignment->session.has_written && rules->settings.hold_after_write &&
           assignment->relay->departure == DEPARTURE_NONE &&
           pool_rules_hold(rules, assignment->server->lease.opened_ns);
}

bool keeping_allows_change(const struct assignment *assignment)
{
    if (keeping_is_needed(assignment))
        return false;
    uint64_t now_ns = now_of(assignment);
    enum keep_reason reason = session_keep_reason(&assignment->session);
    bool is_in_doubt =
        reason == KEEP_UNKNOWN && now_ns < assignment->session.probe.doubted_ns + KEEP_FOR_CODE_NS;
    return assignment->is_for_reads ||
           (reason != KEEP_LASTING && !is_in_doubt && assignment->server->kept_until_ns <= now_ns);
}

/* Whatever the client would rather keep. */
static bool is_called_away(const struct assignment *assignment)
{
    const struct client *client = assignment->client;
    const struct server *server = assignment->server;
    const struct pool *pool = server->pool;
    if (server->must_close || !pool_rules_keep(&pool->rules, server->lease.opened_ns) || client->misrouted ||
        assignment->relay->departure == DEPARTURE_DRAIN || !pool_is_open(pool))
        return true;
    if (client->pending->route.is_leaving && keeping_allows_change(assignment))
        return true;
    if (server->kept_until_ns > now_of(assignment))
        return false;
    if (pool->rules.settings.shuffle || (server->rest == REST_KEPT && server->is_asked_for))
        return true;
    if (server->lease.expires_ns != 0 && server->lease.expires_ns <= now_of(assignment))
        return true;
    bool moves_along = assignment->relay->departure == DEPARTURE_MOVE && server->rest == REST_KEPT &&
                       !(server->lease.flags & (HERD_LEASE_TLS | HERD_LEASE_RELAYED));
    return client_is_to_move(client) && stream_is_plain(&client->stream) && !moves_along;
}

bool keeping_must_end(const struct assignment *assignment)
{
    if (keeping_is_needed(assignment))
        return false;
    return (assignment->server->rest != REST_KEPT && queue_wants_server(assignment->server)) ||
           is_called_away(assignment);
}

static void wake_by(struct assignment *assignment, uint64_t deadline_ns)
{
    if (deadline_ns != UINT64_MAX)
        timer_ring_by(&assignment->relay->process->loop, &assignment->timer, deadline_ns);
}

static void rest(struct assignment *assignment, enum server_rest rest, enum keep_reason keep)
{
    struct server *server = assignment->server;
    struct herd_client_entry *entry = assignment->client->entry;
    if (rest != server->rest) {
        server_show(server, rest == REST_NONE ? HERD_SERVER_ACTIVE : HERD_SERVER_IDLE,
                    rest == REST_UNSETTLED ? 0 : entry->id);
        entry->server_pid = rest == REST_UNSETTLED ? 0 : server->lease.server_pid;
        if (rest == REST_NONE)
            turns_begin_use(&assignment->client->waiter, server);
        else
            turns_end_use(server);
    }
    resting_set(server, rest, keep);
}

void keeping_resume(struct assignment *assignment)
{
    if (assignment->server->rest == REST_NONE)
        return;
    rest(assignment, REST_NONE, KEEP_NONE);
    const struct client *client = assignment->client;
    histogram_add(&client->pool->entry->counters.wait_time,
                  client->pending->waited ? now_of(assignment) - client->waiter.since_ns : 0);
}

/* Returns true if it is settled. */
static bool settle_if_due(struct assignment *assignment)
{
    struct session *session = &assignment->session;
    uint64_t now_ns = now_of(assignment);
    if (session_is_settled(session) && listening_is_settled(assignment))
        return true;
    if (assignment->settle_by_ns == 0)
        assignment->settle_by_ns = now_ns + SETTLE_WITHIN_NS;
    bool is_needed = keeping_is_needed(assignment);
    rest(assignment, is_needed ? REST_NONE : REST_UNSETTLED, KEEP_NONE);
    bool is_due = now_ns >= check_due_ns(session) || now_ns >= assignment->settle_by_ns ||
                  reach_is_confirmed(&session->reach) || keeping_must_end(assignment);
    if (is_due && session_settle(session, SETTLE_ALL) && listening_settle(assignment)) {
        assignment_take_news(assignment);
        return true;
    }
    if (!session_is_busy(session))
        wake_by(assignment, check_due_ns(session));
    return false;
}

static bool keep(struct assignment *assignment, enum keep_reason reason)
{
    struct server *server = assignment->server;
    if (server->rest != REST_KEPT && server->pool->code_reads_sequences && assignment->session.has_written &&
        (server->session.residue & RESIDUE_SEQUENCES))
        server->kept_until_ns = server->lease.idle_since_ns + KEEP_FOR_CODE_NS;
    rest(assignment, REST_KEPT, reason);
    if (is_called_away(assignment) || queue_idle_deadline(server) <= now_of(assignment))
        return false;
    wake_by(assignment, queue_idle_deadline(server));
    if (server->kept_until_ns > now_of(assignment))
        wake_by(assignment, server->kept_until_ns);
    queue_serve(server->pool);
    return true;
}

bool keeping_review(struct assignment *assignment)
{
    struct session *session = &assignment->session;
    if (assignment->used && !assignment->client->session.tracked)
        return true;
    if (!settle_if_due(assignment))
        return true;
    assignment->settle_by_ns = 0;
    if (keeping_is_needed(assignment)) {
        rest(assignment, REST_NONE, KEEP_NONE);
        return true;
    }
    bool is_named = (assignment->server->session.residue & RESIDUE_NAMED) != 0;
    enum keep_reason reason = assignment->used || is_named ? session_keep_reason(session) : KEEP_NONE;
    /* Whoever has asked which process is this client's should find the client's settings there. */
    if (is_named && !session->replay.has_succeeded && session->client->refused == NULL &&
        !assignment->server->must_close && !replay_send(session, NULL))
        return true;
    return reason != KEEP_NONE && keep(assignment, reason);
}

bool keeping_is_expendable(const struct assignment *assignment)
{
    const struct client *client = assignment->client;
    if (assignment->server->session.residue & RESIDUE_NAMED)
        return false;
    if (!assignment->used)
        return true;
    return assignment_client_is_idle(assignment) &&
           (assignment->streaming.left == 0 || assignment->streaming.is_dropped) &&
           (client->passing == 0 || client->discarding) && !keeping_is_needed(assignment) &&
           !session_may_have_state(&assignment->session) && !listening_is_behind(assignment);
}

bool keeping_has_only_prepared(const struct assignment *assignment)
{
    return assignment_has_only_prepared(assignment) && buffer_size(&assignment->client->stream.in) == 0 &&
           assignment->client->session.tracked && !keeping_is_needed(assignment);
}
