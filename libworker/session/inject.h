/* The pooler's own messages to a server. Statements run under a reserved name, in a reserved portal, so that
 * the client's unnamed ones survive. */
#pragma once
#include "session/exchange.h"

#define INJECTED_NAME STATEMENT_NAME_PREFIX "own"

/* Single messages. `reply` needs no `request`. */
void inject_parse(struct exchange *exchange, const char *name, struct bytes sql, struct bytes types,
                  struct reply reply);
void inject_describe(struct exchange *exchange, const char *name, struct reply reply);
void inject_close(struct exchange *exchange, const char *name, struct reply reply);

/* One of the pooler's statements, to be run any number of times. */
struct injection {
    const char *sql;
    enum audience audience;
    enum duty duty; /* towards its rows, which come in binary */
};

/* Run it with up to two binary parameters; NULL ends the list, but `value` may also be SQL's NULL. It is
 * prepared first unless it was the last to be injected in this batch. */
void inject(struct exchange *exchange, const struct injection *injection, const char *name,
            const struct bytes *value);

/* With a setting's name and value. */
void inject_setting(struct exchange *exchange, const struct injection *injection, const char *name,
                    const char *value);

/* Close the last injected statement. */
void inject_end(struct exchange *exchange, enum audience audience);

/* End an errand's batch. */
void inject_sync(struct exchange *exchange);

/* Ask for a CloseComplete, to end a `fenced` reply: any stray ReadyForQuery comes ahead of it. */
void inject_fence(struct exchange *exchange);

/* A simple Query, which destroys the unnamed statement: for a client that is gone, or is being refused one.
 */
void inject_query(struct exchange *exchange, const char *sql);

/* The type list of a Parse that names none. */
static inline struct bytes no_types(void)
{
    return (struct bytes){(const uint8_t *)"\0", 2};
}
