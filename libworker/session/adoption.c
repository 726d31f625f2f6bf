#include "session/adoption.h"

#include <stdio.h>
#include <stdlib.h>

#include "state/setting.h"

enum {
    MARKS_MAX_BYTES = 8 * 1024
};

struct reading {
    const char *name;
    const char *value;
    const char *fallback; /* what RESET gives on this server */
    const char *before;   /* the client's value, or NULL */
    bool is_chosen;
    bool is_reset;
};

static const char *first_value(const struct buffer *pairs, const char *name)
{
    PAIRS_EACH (each, buffer_bytes(pairs)) {
        if (strcmp(each.name, name) == 0)
            return each.value;
    }
    return NULL;
}

static bool is_shown_as(const char *number, const char *shown)
{
    char rounded[32];
    char *end = NULL;
    (void)snprintf(rounded, sizeof rounded, "%g", strtod(number, &end));
    return end != number && *end == '\0' && strcmp(rounded, shown) == 0;
}

/* The server shows six digits of a real-valued setting, so the rest are taken from the text that made it. */
static const char *with_all_digits(const struct session *session, const struct reading *reading)
{
    const struct changes *changes = &session->changes;
    const char *exact = NULL;
    if ((reading->value[0] < '0' || reading->value[0] > '9') || reading->fallback[0] == '\0')
        return reading->value;
    bool is_made =
        names_include(&changes->touched, reading->name) || strcmp(reading->value, reading->fallback) != 0;
    NAMES_EACH (each, &changes->literals) {
        if (is_made && strcmp(each.name, reading->value) == 0)
            return reading->value;
        exact = is_made && is_shown_as(each.name, reading->value) ? each.name : exact;
    }
    bool may_stand = (!reading->is_chosen && !reading->is_reset) || changes->erred || changes->rolled_back;
    if (may_stand && reading->before != NULL && is_shown_as(reading->before, reading->value) &&
        (exact == NULL || changes->erred || changes->rolled_back || !changes->sets_by_code))
        return reading->before;
    return exact != NULL ? exact : reading->value;
}

static struct reading read_one(const struct session *session, const char *name)
{
    const struct changes *changes = &session->changes;
    const struct server_session *server = &session->server->session;
    bool is_encoding = strcmp(name, "client_encoding") == 0; /* which the probe itself has changed */
    struct reading reading = {
        .name = name,
        .value = is_encoding ? parameters_get(server->state.reported, name)
                             : first_value(&session->probe.values, name),
        .fallback = is_encoding ? parameters_get(server->defaults, name)
                                : first_value(&session->probe.defaults, name),
        .before = parameters_get(session->client->state.settings, name),
        .is_chosen = names_include(&changes->chosen, name),
        .is_reset = names_include(&changes->reset, name) ||
                    ((changes->effects & SQL_RESETS_ALL) && !setting_is_identity(name)),
    };
    if (reading.value == NULL || reading.fallback == NULL)
        reading.value = NULL;
    else
        reading.value = with_all_digits(session, &reading);
    return reading;
}

/* A value that equals the default is carried if it was set, since the default may change. */
static bool is_set_though_default(struct session *session, const struct reading *reading)
{
    const struct changes *changes = &session->changes;
    if (setting_is_identity(reading->name) ||
        (setting_is_custom(reading->name) && reading->value[0] == '\0') ||
        session_pool(session)->rules.settings.session_state == HERD_STATE_PIN)
        return false;
    bool was_set = reading->before != NULL && strcmp(reading->before, reading->value) == 0;
    if (!changes->erred && !changes->rolled_back && reading->is_chosen != reading->is_reset)
        return reading->is_chosen;
    bool is_named = reading->is_chosen || names_include(&changes->reset, reading->name);
    if (!is_named && (!reading->is_reset || reading->before == NULL))
        return was_set;
    /* A replay does not set an encoding that the server has anyway, so the server's word on it is no use. */
    if (strcmp(reading->name, "client_encoding") == 0)
        return was_set || !(changes->erred || changes->rolled_back);
    names_add(&session->probe.doubts, reading->name);
    return true;
}

/* Whether a start-up setting has been reset, and has not been given quite its start-up value since. */
static bool awaits_startup_value(const struct session *session, const struct reading *reading,
                                 const char *startup)
{
    const struct changes *changes = &session->changes;
    if (reading->is_chosen || (reading->before != NULL && strcmp(reading->before, reading->value) == 0))
        return false;
    if (reading->is_reset && setting_is_respelled(reading->name, startup, reading->value))
        return true;
    return strcmp(reading->value, reading->fallback) == 0 &&
           (changes_are_opaque(changes) || (changes->effects & SQL_HIDDEN_RESET));
}

static bool needs_rights_test(const struct session *session, const struct reading *reading)
{
    const struct changes *changes = &session->changes;
    const struct parameters *settings = session->client->state.settings;
    bool had_other_rights = changes->sets_by_code || changes_are_opaque(changes) ||
                            names_include(&changes->touched, IDENTITY[1]) ||
                            parameters_get(settings, IDENTITY[0]) != NULL ||
                            parameters_get(settings, IDENTITY[1]) != NULL;
    bool is_anyones = setting_is_identity(reading->name) || setting_bears_on_parsing(reading->name) ||
                      strcmp(reading->name, "search_path") == 0 ||
                      (setting_is_custom(reading->name) && reading->fallback[0] == '\0');
    return had_other_rights && !is_anyones && !parameters_agree(settings, reading->name, reading->value);
}

static void put_mark(struct state *state, const char *name, const char *value)
{
    bool has_room = parameters_bytes(state->marks).size + strlen(name) < MARKS_MAX_BYTES;
    if (parameters_get(state->marks, name) == NULL)
        parameters_put(&state->marks, has_room ? name : MARK_UNKNOWN_SETTING, has_room ? value : "");
}

void adoption_mark(struct session *session, const char *name)
{
    put_mark(&session->server->session.state, name, "");
    put_mark(&session->client->state, name, "");
}

/* On a server that had the mark already, an empty value does not show whether this client has made it too. */
static void take_mark(struct session *session, const struct reading *reading)
{
    struct state *server = &session->server->session.state;
    const char *value = reading->fallback[0] == '\0' ? "" : "default";
    if (parameters_get(server->marks, reading->name) == NULL || reading->value[0] != '\0' ||
        names_include(&session->changes.defined, reading->name))
        put_mark(&session->client->state, reading->name, value);
    put_mark(server, reading->name, value);
    catalog_remember_setting(session_catalog(session), reading->name);
}

/* Returns whether the client's value stands, although this server does not have it. */
static bool stays_refused(struct session *session, const struct reading *reading)
{
    struct client_session *client = session->client;
    if (parameters_get(client->refused, reading->name) == NULL)
        return false;
    if (session->changes.erred || session->changes.rolled_back ||
        !(reading->is_reset || names_include(&session->changes.touched, reading->name)))
        return true;
    parameters_put(&client->refused, reading->name, NULL);
    return false;
}

static void take_reading(struct session *session, const struct reading *reading, struct parameters **carried)
{
    struct client_session *client = session->client;
    const char *startup = parameters_get(client->startup, reading->name);
    const char *value = reading->value;
    if (value != NULL && setting_is_custom(reading->name))
        take_mark(session, reading);
    if (value != NULL && (startup != NULL || strcmp(reading->name, "idle_session_timeout") == 0))
        parameters_put(&client->defaults, reading->name, reading->fallback);
    if (stays_refused(session, reading))
        return;
    if (value != NULL && startup == NULL && strcmp(value, reading->fallback) == 0 &&
        !is_set_though_default(session, reading))
        value = NULL;
    if (value != NULL &&
        parameters_bytes(*carried).size + strlen(reading->name) + strlen(value) > PARAMETERS_MAX_BYTES) {
        session->probe.found |= HERD_PIN_UNKNOWN;
        value = NULL;
    }
    if (value != NULL && needs_rights_test(session, reading))
        names_add(&session->probe.restricted, reading->name);
    /* Statements that were parsed meanwhile went under the key of the old value. */
    if (setting_bears_on_parsing(reading->name) && !session->hides_context &&
        !parameters_agree(client->state.settings, reading->name, value))
        statement_cache_distrust(&session->server->session.statements);

    parameters_put(&session->server->session.state.settings, reading->name, value);
    bool is_restored = startup != NULL && (value == NULL || awaits_startup_value(session, reading, startup));
    parameters_put(carried, reading->name, is_restored ? startup : value);
}

void adoption_take_settings(struct session *session)
{
    struct client_session *client = session->client;
    struct parameters *carried = parameters_hold(client->state.settings);
    NAMES_EACH (each, &session->probe.names) {
        struct reading reading = read_one(session, each.name);
        take_reading(session, &reading, &carried);
    }
    parameters_assign(&client->state.settings, carried);
    parameters_drop(carried);
    session->replay.is_due |= client->state.settings != session->server->session.state.settings;
}

void adoption_drop_unset(struct session *session)
{
    PAIRS_EACH (each, buffer_bytes(&session->probe.listing)) {
        if (!names_include(&session->probe.doubts, each.name))
            continue;
        parameters_put(&session->server->session.state.settings, each.name, NULL);
        parameters_put(&session->client->state.settings, each.name, NULL);
    }
}
