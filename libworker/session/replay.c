#include "session/replay.h"

#include "session/identity.h"
#include "session/inject.h"
#include "session/phases.h"
#include "session/sequences.h"
#include "session/setting_sql.h"
#include "wire/report.h"

enum {
    REPLAY_ATTEMPTS = 3
};

static const struct injection SET = {
    "SELECT " SQL_NAME
    ", " SQL_TO_BYTES("pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", false)") ", false",
    OWN, DUTY_SET};
static const struct injection RESET = {"SELECT pg_catalog.set_config(" SQL_NAME ", NULL, false)", OWN,
                                       DUTY_NONE};

/* Nearly every driver asks for the encoding that the server has anyway. */
static bool has_encoding_already(const struct server_session *session, const char *name, const char *value)
{
    return strcmp(name, "client_encoding") == 0 && parameters_agree(session->reported, name, value);
}

/* Identity is dropped first and taken on last, so that the rest is set with the rights of the login. */
static void send_differences(struct exchange *exchange, const struct parameters *wanted)
{
    const struct server_session *session = &exchange->server->session;
    /* Until the greeting, every value is needed back in the server's spelling. */
    bool greeted = exchange->client->greeted;
    bool had_identity = false;
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++) {
        had_identity |= parameters_get(session->settings, IDENTITY[i]) != NULL;
        if (had_identity)
            inject(exchange, &RESET, IDENTITY[i], NULL);
    }
    PARAMETERS_EACH (each, session->settings) {
        if (!setting_is_identity(each.name) && (!greeted || parameters_get(wanted, each.name) == NULL) &&
            !has_encoding_already(session, each.name, parameters_get(session->defaults, each.name)))
            inject(exchange, &RESET, each.name, NULL);
    }
    PARAMETERS_EACH (each, wanted) {
        bool has_it = parameters_agree(session->settings, each.name, each.value) ||
                      has_encoding_already(session, each.name, each.value);
        if (!setting_is_identity(each.name) && (!greeted || !has_it))
            inject_setting(exchange, &SET, each.name, each.value);
    }
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++) {
        const char *value = parameters_get(wanted, IDENTITY[i]);
        if (value != NULL)
            inject_setting(exchange, &SET, IDENTITY[i], value);
    }
}

void replay_start(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server_session *session = &exchange->server->session;
    if (session->settings != client->settings || !client->greeted)
        send_differences(exchange, client->settings);
    if (client->greeted)
        sequences_meet_server(exchange);
    if (client->greeted && !client->tracked && session->unnamed != 0)
        inject_close(exchange, "", (struct reply){.audience = OWN, .duty = DUTY_UNNAMED});

    if (replies_are_empty(&exchange->replies) && client->greeted) {
        parameters_assign(&session->settings, client->settings);
        return;
    }
    exchange_begin_errand(exchange, PHASE_REPLAYING);
    if (replies_are_empty(&exchange->replies)) {
        exchange_wake(exchange);
        return;
    }
    client->pool->entry->counters.replays++;
    inject_sync(exchange);
}

void replay_finish(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server_session *session = &exchange->server->session;
    parameters_assign(&session->settings, client->greeted ? client->settings : exchange->errand.settings);
    parameters_assign(&exchange->settled_reported, session->reported);
}

enum blame {
    BLAME_CLIENT,  /* a start-up setting is wrong, so no other server would do better */
    BLAME_HISTORY, /* the session's earlier clients have spoiled it, which says nothing of the next server */
    BLAME_UNKNOWN
};

static enum blame blame_for_failure(const struct exchange *exchange)
{
    const struct client *client = exchange->client;
    struct bytes error = buffer_bytes(&exchange->errand.error);
    if (exchange->errand.failed_duty != DUTY_SET || strcmp(report_field(error, 'C'), "57014") == 0)
        return BLAME_UNKNOWN;
    /* The one setting that a session refuses for good, once it has used a temporary table. */
    if (strstr(report_field(error, 'D'), "temp_buffers") != NULL)
        return exchange->server->lease.opened_ns < client->waiter.since_ns ? BLAME_HISTORY : BLAME_UNKNOWN;
    return client->greeted ? BLAME_UNKNOWN : BLAME_CLIENT;
}

bool replay_may_try_another_server(struct exchange *exchange)
{
    enum blame blame = blame_for_failure(exchange);
    return blame == BLAME_HISTORY ||
           (blame == BLAME_UNKNOWN && ++exchange->client->pending.failed_replays < REPLAY_ATTEMPTS);
}
