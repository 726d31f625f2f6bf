#include "session/probe.h"

#include "base/log.h"
#include "session/identity.h"
#include "session/inject.h"
#include "session/phases.h"
#include "session/setting_sql.h"
#include "session/trace.h"
#include "wire/report.h"
#include "wire/writer.h"

/* Rows of settings are a name, a value, and whether that is the default. */
static const struct injection READ_BUILTIN = {
    "SELECT " SQL_NAME ", " SQL_TO_BYTES("value") ", pg_catalog.texteq(value, " SQL_LOCAL_RESET
                                                  ")" SQL_FROM_CURRENT,
    OWN, DUTY_READ_SETTING};
static const struct injection READ_CUSTOM = {"SELECT " SQL_NAME ", " SQL_TO_BYTES(SQL_CURRENT) ", false", OWN,
                                             DUTY_READ_SETTING};

/* A replay has only the login's rights. Setting a value again fails, and so pins, if those are not enough. */
#define SQL_SETTABLE_VALUE                                                                                   \
    "CASE WHEN pg_catalog.texteq(context, 'superuser')"                                                      \
    " THEN pg_catalog.set_config(name, pg_catalog.current_setting(name), true)"                              \
    " ELSE pg_catalog.current_setting(name) END"
#define SQL_SESSION_VALUE                                                                                    \
    "CASE WHEN pg_catalog.texteq(source, 'session') THEN " SQL_TO_BYTES(SQL_SETTABLE_VALUE) " END"

/* Slow, since the server renders every setting. An extension's that are not set come with no value, which
 * takes back what READ_CUSTOM said of them. */
static const struct injection LIST_SETTINGS = {
    "SELECT pg_catalog.lower(name COLLATE pg_catalog.\"C\"), " SQL_SESSION_VALUE ", false"
    " FROM pg_catalog.pg_settings"
    " WHERE (pg_catalog.texteq(source, 'session') OR pg_catalog.textlike(name, '%.%'))"
    " AND name OPERATOR(pg_catalog.<>)"
    " ALL ('{transaction_isolation,transaction_read_only,transaction_deferrable}')",
    OWN, DUTY_READ_SETTING};

/* In the order of enum herd_pin. Each yields its bit if the state exists. */
static const struct injection FIND_PIN[] = {
    {"SELECT 1 FROM pg_catalog.pg_listening_channels() LIMIT 1", OWN, DUTY_READ_PIN},
    {"SELECT 2 FROM pg_catalog.pg_depend WHERE refclassid OPERATOR(pg_catalog.=) "
     "'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid OPERATOR(pg_catalog.=) "
     "pg_catalog.pg_my_temp_schema() LIMIT 1",
     OWN, DUTY_READ_PIN},
    {"SELECT 4 FROM pg_catalog.pg_locks WHERE pg_catalog.texteq(locktype, 'advisory') "
     "AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() LIMIT 1",
     OWN, DUTY_READ_PIN},
    {"SELECT 8 FROM pg_catalog.pg_cursors WHERE is_holdable LIMIT 1", OWN, DUTY_READ_PIN},
    {"SELECT 16 FROM pg_catalog.pg_prepared_statements WHERE from_sql LIMIT 1", OWN, DUTY_READ_PIN},
};

static const struct herd_settings *settings_of(const struct exchange *exchange)
{
    return exchange->sessions->process->settings;
}

static bool is_audited(const struct exchange *exchange)
{
    return settings_of(exchange)->testing.audit && exchange->notes.ran;
}

static bool is_custom(const char *name)
{
    return strchr(name, '.') != NULL;
}

bool probe_is_due(const struct exchange *exchange)
{
    const struct client *client = exchange->client;
    if (is_audited(exchange))
        return true;
    return client->tracked && (!notes_are_blank(&exchange->notes) ||
                               exchange->settled_reported != exchange->server->session.reported ||
                               (exchange->notes.ran && client->pool->rules.settings.track_settings != 0));
}

static void add_listed_names(struct buffer *names, const char *list)
{
    for (const char *end = NULL; (end = strchr(list, ',')) != NULL; list = end + 1) {
        char name[256];
        name_copy(name, size_min(sizeof name, (size_t)(end - list) + 1), list);
        names_add(names, name);
    }
}

/* Whether a reported setting has changed in a way that no statement's text explains. */
static bool has_unexplained_report(const struct exchange *exchange)
{
    PARAMETERS_EACH (each, exchange->server->session.reported) {
        bool explained = parameters_agree(exchange->settled_reported, each.name, each.value);
        NAMES_EACH (touched, &exchange->notes.touched)
            explained |= parameter_name_order(touched.name, each.name) == 0;
        if (!explained)
            return true;
    }
    return false;
}

static bool needs_listing(const struct exchange *exchange)
{
    const struct notes *notes = &exchange->notes;
    /* After an error a name may be one that does not exist, or that this user may not reset. */
    return (notes->effects & (SQL_OPAQUE | SQL_SETS_BUILTIN | SQL_UNREADABLE)) ||
           exchange->unknown_state_is_gone || is_audited(exchange) ||
           (notes->erred && buffer_size(&notes->touched) > 0) || has_unexplained_report(exchange);
}

static struct buffer names_to_read(const struct exchange *exchange, bool thorough)
{
    const struct client *client = exchange->client;
    const struct herd_settings *settings = settings_of(exchange);
    struct buffer names = {0};
    write_bytes(&names, buffer_bytes(&exchange->notes.touched));
    if (exchange->notes.ran)
        add_listed_names(&names,
                         snapshot_text(settings, (herd_text)client->pool->rules.settings.track_settings));
    if (is_audited(exchange))
        add_listed_names(&names, snapshot_text(settings, settings->testing.audit_settings));
    PARAMETERS_EACH (each, client->settings) {
        bool differs = !parameters_agree(client->startup, each.name, each.value);
        if (thorough || (differs && (exchange->notes.effects & SQL_RESETS_ALL)))
            names_add(&names, each.name);
    }
    return names;
}

static bool names_a_builtin(const struct buffer *names)
{
    NAMES_EACH (each, names) {
        if (!is_custom(each.name) && !setting_is_identity(each.name))
            return true;
    }
    return false;
}

static void read_settings(struct exchange *exchange, bool thorough)
{
    struct buffer names = names_to_read(exchange, thorough);
    if (thorough || buffer_size(&names) > 0) {
        exchange->errand.reads_settings = true;
        parameters_assign(&exchange->errand.settings, thorough ? NULL : exchange->server->session.settings);
    }
    /* Reading these two resets them for this transaction, so the rest is read with the rights of the login.
     */
    for (size_t i = COUNT_OF(IDENTITY); i > 0; i--) {
        const char *name = IDENTITY[i - 1];
        bool is_in_force = parameters_get(exchange->server->session.settings, name) != NULL;
        if (thorough || names_include(&names, name) || (is_in_force && names_a_builtin(&names)))
            inject(exchange, &READ_BUILTIN, name, NULL);
    }
    NAMES_EACH (each, &names) {
        if (is_custom(each.name))
            inject(exchange, &READ_CUSTOM, each.name, NULL);
    }
    NAMES_EACH (each, &names) {
        if (!thorough && !is_custom(each.name) && !setting_is_identity(each.name))
            inject(exchange, &READ_BUILTIN, each.name, NULL);
    }
    if (thorough)
        inject(exchange, &LIST_SETTINGS, NULL, NULL);
    buffer_release(&names);
}

static uint8_t pins_to_ask(const struct exchange *exchange)
{
    uint32_t effects = exchange->notes.effects;
    if ((effects & SQL_OPAQUE) || is_audited(exchange))
        return SQL_MAY_PIN;
    return (effects | (effects & SQL_RELEASES ? exchange->client->pins : 0)) & SQL_MAY_PIN;
}

static void send_probe(struct exchange *exchange, bool thorough)
{
    exchange_begin_errand(exchange, PHASE_PROBING);
    exchange->errand.thorough = thorough;
    NAMES_EACH (each, &exchange->notes.strays)
        inject_close(exchange, each.name, (struct reply){.audience = OWN});
    exchange->errand.pins_asked = pins_to_ask(exchange);
    for (size_t i = 0; i < COUNT_OF(FIND_PIN); i++) {
        if (exchange->errand.pins_asked & 1U << i)
            inject(exchange, &FIND_PIN[i], NULL, NULL);
    }
    read_settings(exchange, thorough);
    if (!replies_are_empty(&exchange->replies)) {
        inject_sync(exchange);
        exchange->client->pool->entry->counters.probes++;
    }
}

bool probe_start(struct exchange *exchange)
{
    /* A transaction that closes its dblink again needs no pin. Its server is closed in any case. */
    if ((exchange->notes.effects & (SQL_TAINTS | SQL_UNLINKS)) == SQL_TAINTS)
        exchange->notes.effects |= SQL_UNREADABLE;
    send_probe(exchange, needs_listing(exchange));
    if (!replies_are_empty(&exchange->replies))
        return true;
    exchange_drop_errand(exchange);
    parameters_assign(&exchange->settled_reported, exchange->server->session.reported);
    return false;
}

static bool is_worth_carrying(const struct exchange *exchange, const char *name, const char *value,
                              bool is_default)
{
    const struct client *client = exchange->client;
    if (parameters_get(client->startup, name) != NULL)
        return true;
    /* An empty custom setting is what any earlier client's leaves behind. The client's own is carried even
     * so, or reading it would be an error on a server that has never seen it. */
    if (is_custom(name) && value[0] == '\0')
        return names_include(&exchange->notes.touched, name) ||
               parameters_get(client->settings, name) != NULL;
    /* The default may change, or be another on the next server. But that is not worth a pin. */
    return !is_default || (names_include(&exchange->notes.chosen, name) && !setting_is_identity(name) &&
                           client->pool->rules.settings.session_state != HERD_STATE_PIN);
}

/* After a rollback, only a listing tells whether a value that equals the default is set. */
static bool is_in_doubt(const struct exchange *exchange, const char *name, bool is_default)
{
    const struct client *client = exchange->client;
    return is_default && exchange->notes.rolled_back && !setting_is_identity(name) &&
           client->pool->rules.settings.session_state != HERD_STATE_PIN &&
           (names_include(&exchange->notes.touched, name) || parameters_get(client->settings, name) != NULL);
}

bool probe_take_row(struct exchange *exchange, enum duty duty, struct bytes body)
{
    struct errand *errand = &exchange->errand;
    struct reader reader = reader_of(body);
    read_u16(&reader);
    struct bytes first = read_value(&reader);
    if (duty == DUTY_READ_PIN) {
        struct reader bit = reader_of(first);
        errand->pins_found |= (uint8_t)(read_u32(&bit) & SQL_MAY_PIN);
        return reader_finished(&reader);
    }
    struct bytes value = read_value(&reader);
    struct reader is_default = reader_of(read_value(&reader));
    if (!reader_finished(&reader) || exchange->client == NULL)
        return exchange->client == NULL;
    bool equals_default = read_u8(&is_default) != 0;
    if (parameters_bytes(errand->settings).size + body.size > PARAMETERS_MAX_BYTES) {
        errand->pins_found |= HERD_PIN_UNKNOWN;
        return true;
    }
    struct buffer pair = {0};
    write_bytes(&pair, first);
    write_u8(&pair, 0);
    write_bytes(&pair, value);
    write_u8(&pair, 0);
    PAIRS_EACH (each, buffer_bytes(&pair)) {
        bool carried =
            value.data != NULL &&
            (duty == DUTY_SET || is_worth_carrying(exchange, each.name, each.value, equals_default));
        errand->needs_listing |= duty != DUTY_SET && is_in_doubt(exchange, each.name, equals_default);
        parameters_put(&errand->settings, each.name, carried ? each.value : NULL);
    }
    buffer_release(&pair);
    return true;
}

/* A replay does not set the encoding that a server has anyway, so a listing lacks it. It must not fall back
 * to the one of the login, or follow the default, unless it was reset. */
static void keep_unlisted_encoding(struct exchange *exchange)
{
    static const char name[] = "client_encoding";
    const struct client *client = exchange->client;
    const char *value = parameters_get(client->settings, name);
    bool may_be_reset = (exchange->notes.effects & (SQL_RESETS_ALL | SQL_DISCARDS_ALL)) != 0 ||
                        names_include(&exchange->notes.touched, name);
    if (value != NULL && (!may_be_reset || parameters_get(client->startup, name) != NULL) &&
        parameters_get(exchange->errand.settings, name) == NULL &&
        parameters_agree(exchange->server->session.reported, name, value))
        parameters_put(&exchange->errand.settings, name, value);
}

static void adopt_settings(struct exchange *exchange)
{
    struct client *client = exchange->client;
    keep_unlisted_encoding(exchange);
    parameters_assign(&exchange->server->session.settings, exchange->errand.settings);
    parameters_assign(&client->settings, exchange->errand.settings);
    PARAMETERS_EACH (each, client->startup) {
        if (parameters_get(client->settings, each.name) == NULL)
            parameters_put(&client->settings, each.name, each.value);
    }
}

/* An empty custom setting is as good as none: RESET cannot take it further. */
static struct buffer changes_since_login(const struct client *client)
{
    struct buffer changes = {0};
    PARAMETERS_EACH (each, client->settings) {
        const char *startup = parameters_get(client->startup, each.name);
        if (startup != NULL ? strcmp(startup, each.value) == 0
                            : is_custom(each.name) && each.value[0] == '\0')
            continue;
        write_text(&changes, each.name);
        write_text(&changes, each.value);
    }
    return changes;
}

bool probe_finish(struct exchange *exchange)
{
    struct client *client = exchange->client;
    const struct errand *errand = &exchange->errand;
    bool failed = errand_has_failed(errand);
    if ((failed || errand->needs_listing) && !errand->thorough) {
        send_probe(exchange, true);
        return false;
    }
    uint8_t pins = (client->pins & ~(errand->pins_asked | HERD_PIN_SETTINGS)) | errand->pins_found;
    if (exchange->unknown_state_is_gone)
        pins = errand->pins_found;
    if (failed)
        LOG_WARNING("could not read a session's state, so its client is pinned: %s",
                    report_field(buffer_bytes(&errand->error), 'M'));
    else if (errand->reads_settings)
        adopt_settings(exchange);
    if (failed || (exchange->notes.effects & SQL_UNREADABLE))
        pins |= HERD_PIN_UNKNOWN;

    struct buffer changes = changes_since_login(client);
    if (is_audited(exchange))
        trace_state(client, pins, buffer_bytes(&changes));
    if (client->pool->rules.settings.session_state == HERD_STATE_PIN && buffer_size(&changes) > 0)
        pins |= HERD_PIN_SETTINGS;
    buffer_release(&changes);

    if (client->tracked)
        client_set_pins(client, pins);
    exchange->unknown_state_is_gone = false;
    notes_clear(&exchange->notes);
    parameters_assign(&exchange->settled_reported, exchange->server->session.reported);
    return true;
}
