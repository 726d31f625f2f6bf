#include "session/greeting.h"

#include "base/random.h"
#include "pool/greetings.h"
#include "pool/queue.h"
#include "session/phases.h"
#include "session/trace.h"
#include "session/upstream.h"
#include "wire/writer.h"

enum {
    INSTANCE_SHIFT = 23,
    ID_BITS = 53 /* what a JavaScript number holds */
};

static uint32_t invent_pid(const struct sessions *sessions)
{
    uint32_t instance = sessions->process->settings->instance;
    uint32_t mask = instance != 0 ? (UINT32_C(1) << INSTANCE_SHIFT) - 1 : INT32_MAX;
    uint32_t pid = 0;
    while (pid == 0 || table_find(&sessions->by_pid, pid) != NULL) {
        random_fill(&pid, sizeof pid);
        pid = (pid & mask) | instance << INSTANCE_SHIFT;
    }
    return pid;
}

/* A server would report such a name unchanged, so clients that differ only in it can share a greeting. */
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

static bool looks_like_utf8(const char *text)
{
    int owed = 0;
    for (const uint8_t *byte = (const uint8_t *)text; *byte != 0; byte++) {
        bool continues = (*byte & 0xc0) == 0x80;
        if (continues != (owed > 0) || *byte > 0xf4)
            return false;
        owed = continues ? owed - 1 : (*byte >= 0xc0) + (*byte >= 0xe0) + (*byte >= 0xf0);
    }
    return owed == 0;
}

/* PostgreSQL takes a name in any code page at a login, and cleans it. A replay would be refused. */
static void write_application_name(struct buffer *out, const char *name)
{
    bool needs_cleaning = !looks_like_utf8(name);
    for (const uint8_t *byte = (const uint8_t *)name; *byte != 0; byte++)
        write_u8(out, needs_cleaning && *byte > '~' ? '?' : *byte);
    write_u8(out, 0);
}

static struct parameters *startup_settings(struct bytes pairs)
{
    struct buffer lowered = {0};
    PAIRS_EACH (each, pairs) {
        for (const char *letter = each.name; *letter != '\0'; letter++)
            write_u8(&lowered, ascii_lower((uint8_t)*letter));
        write_u8(&lowered, 0);
        if (parameter_name_order(each.name, "application_name") == 0)
            write_application_name(&lowered, each.value);
        else
            write_text(&lowered, each.value);
    }
    struct parameters *settings = parameters_from(buffer_bytes(&lowered));
    buffer_release(&lowered);
    return settings;
}

void greeting_admit(struct sessions *sessions, struct admission *admission)
{
    struct client_identity identity = {
        .id = random_u64() >> (64 - ID_BITS) | 1,
        .connected_ns = sessions->process->loop.now_ns,
        .pid = invent_pid(sessions),
        .key_size = admission->protocol_minor >= 2 ? CLIENT_KEY_SIZE : 4,
        .peer = admission->peer,
        .names = admission->names,
    };
    random_fill(identity.key, identity.key_size);
    struct client *client = client_create(sessions, admission->stream, &identity);
    if (client == NULL)
        return;
    client->waiter.since_ns = identity.connected_ns;
    client->pending.waited = true;
    client->startup = startup_settings(admission->parameters);
    client->settings = parameters_hold(client->startup);
    if (plain_application_name(client->startup) != NULL)
        parameters_put(&client->settings, "application_name", NULL);
    upstream_run(client);
}

static void greet(struct client *client, struct parameters *settings, struct parameters *server_reported)
{
    struct parameters *reported = parameters_hold(server_reported);
    const char *application_name = plain_application_name(client->startup);
    parameters_assign(&client->settings, settings);
    if (application_name != NULL) {
        parameters_put(&client->settings, "application_name", application_name);
        parameters_put(&reported, "application_name", application_name);
    }
    parameters_assign(&client->startup, client->settings);
    client_report_parameters(client, reported);
    parameters_drop(reported);

    struct buffer *out = &client->stream.out;
    write_header(out, 'K', 4 + (size_t)client->key_size);
    write_u32(out, client->entry->pid);
    buffer_append(out, client->key, client->key_size);
    write_ready_for_query(out, 'I');
    client->greeted = true;
    client->tracked = client->pool->rules.settings.mode != HERD_MODE_SESSION;
    client_clear_pending(client);
    trace_event(client, HERD_TRACE_CONNECT, (struct bytes){0});
}

void greeting_advance(struct client *client)
{
    struct pool *pool = client->pool;
    if (buffer_size(&client->pending.refusal) > 0) {
        write_bytes(&client->stream.out, buffer_bytes(&client->pending.refusal));
        client_close(client);
        return;
    }
    if (client->exchange != NULL)
        return;
    const struct greeting *greeting = greetings_find(pool, client->settings);
    if (greeting != NULL) {
        greet(client, greeting->settings, greeting->reported);
        return;
    }
    if (client->waiter.kind != WAIT_NONE)
        return;
    if (!client->pending.asked_keeper) {
        client->pending.asked_keeper = true;
        if (greetings_ask(pool, &client->waiter, client->settings))
            return;
    }
    struct server *server = queue_take(pool, &client->waiter, client->settings);
    if (server != NULL)
        exchange_begin(client, server);
}

void greeting_learn(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct pool *pool = client->pool;
    struct server_session *session = &exchange->server->session;
    greetings_learn(exchange->server, client->settings);
    /* Others that wait for the same greeting need no server now. */
    LIST_EACH (link, &pool->waiters) {
        struct client *other = CONTAINER_OF(link, struct client, waiter.link);
        if (!other->greeted && other->settings == client->settings) {
            client_wake(other);
        }
    }
    greet(client, session->settings, session->reported);
}
