#include "session/replay.h"

#include "session/inject.h"
#include "session/setting_sql.h"
#include "wire/report.h"

static const struct injection SET = {
    "SELECT " SQL_NAME
    ", " SQL_TO_BYTES("pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", false)") ", false",
    OWN, DUTY_SET};
static const struct injection RESET = {"SELECT pg_catalog.set_config(" SQL_NAME ", NULL, false)", OWN,
                                       DUTY_NONE};
static const struct injection DISCARD_SEQUENCES = {"DISCARD SEQUENCES", OWN, DUTY_NONE};

/* The RESET may have been rolled back, or followed by a SET: only a value that is the default is replaced. */
static const char RESTORE_SQL[] =
    "SELECT CASE WHEN pg_catalog.texteq(value, " SQL_LOCAL_RESET ")"
    " THEN pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", false)"
    " ELSE pg_catalog.set_config(" SQL_NAME ", value, true) END" SQL_FROM_CURRENT;
static const struct injection RESTORE = {RESTORE_SQL, OWN, DUTY_NONE};
static const struct injection RESTORE_WITHIN_BATCH = {RESTORE_SQL, HIDDEN, DUTY_NONE};

/* In the order in which they are set: a change of session_authorization resets the role. */
static const char *const IDENTITY[] = {"session_authorization", "role"};

bool setting_is_identity(const char *name)
{
    return strcmp(name, IDENTITY[0]) == 0 || strcmp(name, IDENTITY[1]) == 0;
}

static void send_value(struct exchange *exchange, const struct injection *injection, const char *name,
                       const char *value)
{
    struct bytes bytes = bytes_of_text(value);
    inject(exchange, injection, name, &bytes);
}

/* Nearly every driver asks for the encoding that the server has anyway. */
static bool has_encoding_already(const struct server_session *session, const char *name, const char *value)
{
    return strcmp(name, "client_encoding") == 0 && parameters_agree(session->reported, name, value);
}

/* Identity is dropped first and taken on last, so that the rest is set with the rights of the login. */
static void send_differences(struct exchange *exchange, const struct parameters *wanted)
{
    const struct server_session *session = &exchange->server->session;
    bool greeted =
        exchange->client->greeted; /* if not, every value is needed back in the server's spelling */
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
            send_value(exchange, &SET, each.name, each.value);
    }
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++) {
        const char *value = parameters_get(wanted, IDENTITY[i]);
        if (value != NULL)
            send_value(exchange, &SET, IDENTITY[i], value);
    }
}

/* What currval() knows is this client's only while the two have had no one else. */
static void guard_leftovers(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server *server = exchange->server;
    struct server_session *session = &server->session;
    if (session->last_client != client->entry->id || client->waiter.last_lease != server->lease.id)
        session->sequences_private = session->last_client == 0;
    session->last_client = client->entry->id;
    client->waiter.last_lease = server->lease.id;

    bool in_advance =
        client->reads_sequences || !client->tracked || client->pool->rules.settings.hold_after_write;
    if (in_advance && !session->sequences_private) {
        inject(exchange, &DISCARD_SEQUENCES, NULL, NULL);
        session->sequences_private = true;
    }
    if (!client->tracked && session->unnamed != 0)
        inject_close(exchange, "", (struct reply){.audience = OWN, .duty = DUTY_UNNAMED});
}

void replay_start(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server_session *session = &exchange->server->session;
    if (session->settings != client->settings || !client->greeted)
        send_differences(exchange, client->settings);
    if (client->greeted)
        guard_leftovers(exchange);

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

bool replay_error_is_clients(const struct exchange *exchange)
{
    const char *sqlstate = report_field(buffer_bytes(&exchange->errand.error), 'C');
    return !exchange->client->greeted && exchange->errand.failed_duty == DUTY_SET &&
           strcmp(sqlstate, "57014") != 0;
}

static void restore_if_reset(struct exchange *exchange, const char *name, const char *value)
{
    const struct notes *notes = &exchange->notes;
    const struct server_session *session = &exchange->server->session;
    bool by_all = notes->resets_all && (!setting_is_identity(name) || (notes->effects & SQL_DISCARDS_ALL));
    /* Within a batch the server has not reported what the RESET did. */
    bool is_within = exchange->notes.reset_has_run;
    if (value != NULL && (by_all || names_include(&notes->resets, name)) &&
        !parameters_agree(is_within ? session->defaults : session->reported, name, value))
        send_value(exchange, is_within ? &RESTORE_WITHIN_BATCH : &RESTORE, name, value);
}

static void send_restores(struct exchange *exchange)
{
    const struct parameters *startup = exchange->client->startup;
    PARAMETERS_EACH (each, startup) {
        if (!setting_is_identity(each.name))
            restore_if_reset(exchange, each.name, each.value);
    }
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++)
        restore_if_reset(exchange, IDENTITY[i], parameters_get(startup, IDENTITY[i]));
    notes_forget_resets(&exchange->notes);
}

void restore_within_batch(struct exchange *exchange)
{
    send_restores(exchange);
    inject_end(exchange, HIDDEN);
}

bool restore_start(struct exchange *exchange)
{
    exchange->notes.reset_has_run = false;
    send_restores(exchange);
    if (replies_are_empty(&exchange->replies))
        return false;
    exchange_begin_errand(exchange, PHASE_RESTORING);
    inject_sync(exchange);
    return true;
}
