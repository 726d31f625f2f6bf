#include "session/meaning.h"

#include "session/inject.h"
#include "session/setting_sql.h"

/* The present value is kept on the server, since it may have changed without being reported yet. */
#define SQL_KEPT "pg_catalog.textcat('pgherd.', " SQL_NAME ")"

static const struct injection ENTER = {"SELECT pg_catalog.set_config(" SQL_KEPT ", " SQL_CURRENT ", true), "
                                       "pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", true)",
                                       HIDDEN, DUTY_NONE};
static const struct injection LEAVE = {"SELECT pg_catalog.set_config(" SQL_NAME
                                       ", pg_catalog.current_setting(" SQL_KEPT "), true)",
                                       HIDDEN, DUTY_NONE};

void meaning_remember(const struct exchange *exchange, struct prepared *prepared)
{
    const struct statement *statement = prepared->statement;
    /* A SELECT ahead of a utility statement could fail where that would not, or take a snapshot too early. */
    if (exchange->notes.salt != 0 || (statement->effects.bits & SQL_NOT_PLANNABLE))
        return;
    if ((statement->effects.bits & SQL_NOT_ASCII) ||
        memchr(statement->sql.data, '\'', statement->sql.size) != NULL)
        prepared->parsed_under = parameters_hold(exchange->client->reported);
}

static void send_changed(struct exchange *exchange, const struct prepared *prepared,
                         const struct injection *injection)
{
    const struct parameters *present = exchange->client->reported;
    bool is_known = exchange->notes.salt == 0;
    if (prepared->parsed_under == NULL || (is_known && prepared->parsed_under == present))
        return;
    PARAMETERS_EACH (each, prepared->parsed_under) {
        struct bytes value = bytes_of_text(each.value);
        if (parameter_bears_on_parsing(each.name) &&
            !(is_known && parameters_agree(present, each.name, each.value)))
            inject(exchange, injection, each.name, injection == &ENTER ? &value : NULL);
    }
    inject_end(exchange, HIDDEN);
}

void meaning_enter(struct exchange *exchange, const struct prepared *prepared)
{
    send_changed(exchange, prepared, &ENTER);
}

void meaning_leave(struct exchange *exchange, const struct prepared *prepared)
{
    send_changed(exchange, prepared, &LEAVE);
}
