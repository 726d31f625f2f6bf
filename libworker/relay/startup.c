#include "relay/startup.h"

#include "base/random.h"
#include "pool/queue.h"
#include "pool/startup_responses.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/application_name.h"
#include "relay/lifecycle.h"
#include "relay/lingering_close.h"
#include "relay/shutout.h"
#include "session/startup.h"

enum {
    INSTANCE_SHIFT = 23,
    REAL_PIDS_END = 1 << 22, /* Linux gives none higher, so an invented one is never taken for a real one */
    ID_BITS = 53             /* what a JavaScript number holds */
};

static uint32_t invent_pid(const struct relay *relay)
{
    uint32_t instance = relay->process->settings->instance;
    uint32_t mask = instance != 0 ? (UINT32_C(1) << INSTANCE_SHIFT) - 1 : INT32_MAX;
    uint32_t pid = 0;
    while (pid <= REAL_PIDS_END || table_find(&relay->by_pid, pid) != NULL) {
        random_fill(&pid, sizeof pid);
        pid = (pid & mask) | instance << INSTANCE_SHIFT;
    }
    return pid;
}

/* A server would report such a name unchanged, so clients that differ only in it can share a response. */
static const char *plain_application_name(const struct parameters *startup)
{
    const char *name = parameters_get(startup, "application_name");
    if (name == NULL || strlen(name) >= HERD_NAME_SIZE)
        return NULL;
    for (const char *letter = name; *letter != '\0'; letter++) {
        if (*letter < ' ' || *letter > '~')
            return NULL;
    }
    return name;
}

void startup_admit(struct relay *relay, struct admission *admission)
{
    struct parameters *startup = startup_settings_from(admission->parameters);
    const char *name = parameters_get(startup, "application_name");
    if (shutout_refuses(relay->process->settings, &admission->names,
                        application_name_of(name, &admission->peer).text, &admission->stream->out)) {
        parameters_drop(startup);
        lingering_close(relay, admission->stream);
        return;
    }
    struct client_identity identity = {
        .id = random_u64() >> (64 - ID_BITS) | 1,
        .connected_ns = relay->process->loop.now_ns,
        .pid = invent_pid(relay),
        .key_size = admission->protocol_minor >= 2 ? CLIENT_KEY_SIZE : 4,
        .peer = admission->peer,
        .names = admission->names,
    };
    random_fill(identity.key, identity.key_size);
    struct client *client = client_create(relay, admission->stream, &identity, name != NULL ? name : "");
    if (client == NULL) {
        parameters_drop(startup);
        return;
    }
    client->waiter.since_ns = identity.connected_ns;
    client->pending->waited = true;
    client->session.startup = startup;
    if (client->pool->rules.settings.application_name_add_host)
        application_name_add_host(&client->session.startup, &identity.peer);
    client->session.state.settings = parameters_hold(client->session.startup);
    if (plain_application_name(client->session.startup) != NULL)
        parameters_put(&client->session.state.settings, "application_name", NULL);
    relay->handlers.run_client(client);
}

static void respond(struct client *client, struct parameters *settings, struct parameters *server_reported)
{
    struct parameters *reported = parameters_hold(server_reported);
    const char *application_name = plain_application_name(client->session.startup);
    parameters_assign(&client->session.state.settings, settings);
    if (application_name != NULL) {
        parameters_put(&client->session.state.settings, "application_name", application_name);
        parameters_put(&reported, "application_name", application_name);
    }
    parameters_assign(&client->session.startup, client->session.state.settings);
    startup_derive_marks(&client->session);
    client_report_parameters(client, reported);
    parameters_drop(reported);

    struct buffer *out = &client->stream.out;
    write_header(out, 'K', 4 + (size_t)client->key_size);
    write_u32(out, client->entry->pid);
    buffer_append(out, client->key, client->key_size);
    write_ready_for_query(out, 'I');
    client->started = true;
    client->waiter.state = &client->session.state;
    client->session.tracked = client->pool->rules.settings.mode != HERD_MODE_SESSION;
    client_clear_pending(client);
    activity_log_login(client);
    client_call_hook(client, HOOK_CONNECT, (struct bytes){0});
}

/* Returns true if the client has been answered, or waits for the keeper's answer. */
static bool respond_from_memory(struct client *client)
{
    struct parameters *asked = client->session.state.settings;
    const struct startup_response *response = startup_responses_find(client->pool, asked);
    if (response != NULL) {
        parameters_assign(&client->session.defaults, response->resets);
        respond(client, response->settings, response->reported);
        return true;
    }
    if (client->waiter.kind != WAIT_NONE || client->pending->asked_keeper)
        return false;
    client->pending->asked_keeper = true;
    return startup_responses_ask(client->pool, &client->waiter, asked);
}

void startup_advance(struct client *client)
{
    struct buffer *refusal = &client->pending->refusal;
    if (buffer_size(refusal) > 0) {
        buffer_consume(refusal, FRAME_HEADER_SIZE);
        report_rewrite(&client->stream.out, buffer_bytes(refusal),
                       (struct report_changes){.severity = "FATAL"});
        client_close(client);
        return;
    }
    if (client->assignment != NULL || respond_from_memory(client) || client->waiter.kind != WAIT_NONE)
        return;
    struct server *server = queue_take(client->pool, &client->waiter);
    if (server != NULL)
        assignment_begin(client, server);
}

/* The process is this client's for good, as in session mode, and knows its start-up values by itself. */
static bool log_in_with_settings(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct server_session *server = &assignment->server->session;
    if (assignment->asked == NULL) {
        assignment->asked = parameters_hold(client->session.startup);
        session_reopen(&assignment->session, parameters_bytes(assignment->asked));
        return false;
    }
    parameters_assign(&client->session.startup, NULL);
    server->residue |= RESIDUE_LASTING;
    assignment->used = true;
    respond(client, NULL, server->state.reported);
    client->session.tracked = false;
    return true;
}

bool startup_learn(struct assignment *assignment)
{
    struct client *client = assignment->client;
    struct server_session *server = &assignment->server->session;
    if (buffer_size(&client->pending->refusal) > 0)
        return false;
    if (startup_needs_login(client->session.startup))
        return log_in_with_settings(assignment);
    if (assignment->asked == NULL)
        assignment->asked = parameters_hold(client->session.state.settings);
    if (!startup_try_settings(&assignment->session))
        return false;
    startup_responses_learn(client->pool, server, assignment->asked, client->session.defaults);
    /* Others that wait for the same response need no server now. */
    LIST_EACH (link, &client->pool->waiters) {
        struct client *other = client_of_waiter(CONTAINER_OF(link, struct waiter, link));
        if (other != NULL && !other->started && other->session.state.settings == assignment->asked)
            client_wake(other);
    }
    respond(client, server->state.settings, server->state.reported);
    return true;
}
