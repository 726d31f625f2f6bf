#include "session/restore.h"

#include "session/identity.h"
#include "session/inject.h"
#include "session/phases.h"
#include "session/setting_sql.h"

/* The RESET may have been rolled back, or followed by a SET: only a value that is the default is replaced. */
static const char RESTORE_SQL[] =
    "SELECT CASE WHEN pg_catalog.texteq(value, " SQL_LOCAL_RESET ")"
    " THEN pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", false)"
    " ELSE pg_catalog.set_config(" SQL_NAME ", value, true) END" SQL_FROM_CURRENT;
static const struct injection RESTORE = {RESTORE_SQL, OWN, DUTY_NONE};
static const struct injection RESTORE_WITHIN_BATCH = {RESTORE_SQL, HIDDEN, DUTY_NONE};

static void restore_if_reset(struct exchange *exchange, const char *name, const char *value)
{
    const struct notes *notes = &exchange->notes;
    const struct server_session *session = &exchange->server->session;
    bool by_all = notes->resets_all && (!setting_is_identity(name) || (notes->effects & SQL_DISCARDS_ALL));
    /* Within a batch the server has not reported what the RESET did. */
    bool is_within = exchange->notes.reset_has_run;
    if (value != NULL && (by_all || names_include(&notes->resets, name)) &&
        !parameters_agree(is_within ? session->defaults : session->reported, name, value))
        inject_setting(exchange, is_within ? &RESTORE_WITHIN_BATCH : &RESTORE, name, value);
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
