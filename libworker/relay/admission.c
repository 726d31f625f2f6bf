#include "relay/admission.h"

#include "pool/pins.h"
#include "pool/queue.h"
#include "protocol/report.h"
#include "relay/keeping.h"
#include "relay/listening.h"
#include "relay/pid_requests.h"
#include "relay/riding.h"
#include "relay/standby.h"

struct request admission_request(struct client *client, const struct frame *frame, struct effects effects,
                                 struct bytes sql)
{
    struct reader input = reader_of(buffer_bytes(&client->stream.in));
    read_bytes(&input, FRAME_HEADER_SIZE + frame->body.size);
    bool is_whole = frame->body.size == frame->body_size;
    return (struct request){.type = frame->type,
                            .effects = effects,
                            .sql = sql,
                            .following = read_rest(&input),
                            .is_whole = is_whole,
                            /* The hook must not hear of it twice. */
                            .may_ride = is_whole && frame->body_size < RIDING_MAX_BYTES &&
                                        client->relay->hook == NULL,
                            .progress = &client->pending->progress};
}

static const char *pinning_cause(const struct client *client, struct effects effects)
{
    static const struct {
        uint64_t effect;
        const char *cause;
    } causes[] = {
        {SQL_MAKES_TEMPORARY, "a temporary object"},
        {SQL_LOCKS, "a session advisory lock"},
        {SQL_HOLDS_CURSOR, "a cursor WITH HOLD"},
        {SQL_PREPARES, "SQL PREPARE"},
        {SQL_TAINTS | SQL_LINKS, "a function whose effect lasts for the session"},
        {SQL_UNREADABLE, "a setting whose name is computed"},
    };
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (effects.bits & causes[i].effect)
            return causes[i].cause;
    }
    if (client->pool->rules.settings.session_state != HERD_STATE_PIN)
        return NULL;
    bool sets = effects_name(effects, SQL_NAME_SET) || effects_name(effects, SQL_NAME_SET_PARAMETER);
    return sets || (effects.bits & SQL_LISTENS) ? "a setting or LISTEN" : NULL;
}

bool admit_pins(struct client *client, struct effects effects)
{
    if (effects_are_plain(effects) || client_is_in_session_mode(client))
        return true;
    const char *cause = pinning_cause(client, effects);
    if (cause == NULL)
        return true;
    if (client->pool->rules.settings.session_state == HERD_STATE_REJECT) {
        report_write(client_refusal(client), "ERROR", "0A000",
                     "pool.session_state is \"reject\". Use \"carry\", or session mode, for this client.",
                     "pgherd refused a statement that would pin its server connection by %s", cause);
        return false;
    }
    if (!client->may_pin) {
        client_start_waiting(client);
        client->may_pin = pins_ask(client->pool, &client->waiter);
    }
    return client->may_pin;
}

static bool admit_server(struct client *client)
{
    bool takes_server = client->assignment == NULL || client->assignment->server->rest != REST_NONE;
    if (takes_server && turns_are_needed(client->waiter.application)) {
        client_start_waiting(client);
        if (!turns_ask(&client->waiter))
            return false;
    }
    if (client->assignment != NULL) {
        keeping_resume(client->assignment);
        client->pending->has_server = true;
        return true;
    }
    client_start_waiting(client);
    /* It has nothing on any server, so it can still follow a change of mode. */
    client->session.tracked |= client->pool->rules.settings.mode != HERD_MODE_SESSION;
    struct server *server = queue_take(client->pool, &client->waiter);
    if (server != NULL)
        assignment_begin(client, server);
    return server != NULL;
}

bool admit_message(struct client *client, struct request *request)
{
    if (!admit_server(client) || (client->listener != NULL && !listening_admit(client->assignment)))
        return false;
    struct assignment *assignment = client->assignment;
    if (pipeline_is_empty(assignment_pipeline(assignment)))
        assignment->timing.busy_since_ns = client_now(client);
    bool may_go = (!assignment_is_on_standby(assignment) || standby_admit(assignment, request)) &&
                  session_admit(&assignment->session, request);
    if (may_go)
        return true;
    assignment_take_news(assignment);
    /* Another session's check may never end. */
    if (assignment->session.check.is_waiting)
        timer_ring_by(pool_loop(client->pool), &assignment->timer,
                      session_next_check_ns(&assignment->session));
    return false;
}

bool admit_statement(struct client *client, struct request *request)
{
    if (!client_call_hook(client, HOOK_STATEMENT, request->sql) || !admit_pins(client, request->effects) ||
        !admit_message(client, request))
        return false;
    if ((request->reached & SQL_USES_PIDS) && !pid_requests_resolve(client, request))
        return false;
    return client_call_hook(client, HOOK_SEND, request->sql);
}
