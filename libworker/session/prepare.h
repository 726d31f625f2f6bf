/* Making a client's prepared statements exist on whichever server it has. Named ones go by a name made from
 * their content, so that clients share them. Functions that return false have the message wait or be refused.
 */
#pragma once
#include "session/exchange.h"
#include "session/statements.h"

/* What a statement is known by on a server, if it is parsed under the client's present settings. */
struct statement_key prepare_key_now(const struct exchange *exchange, const struct statement *statement);

/* The server's entry for a key, for which others are closed if it is new and the cache is full. */
struct cached_statement *prepare_find_room(struct exchange *exchange, struct statement_key key);

/* Find what the client means by `name`; NULL if it has no such statement. */
MUST_CHECK bool prepare_look_up(struct client *client, const char *name, struct prepared **found);

/* Send the client's Parse of `pending.statement`, under a name that is not empty. */
MUST_CHECK bool prepare_named(struct exchange *exchange, const char *name);

/* Have the server ready for a Bind or Describe of `name`. Fills in what the reply needs, and, if it has
 * DUTY_RENAMED, the name to use. */
MUST_CHECK bool prepare_for_use(struct exchange *exchange, const char *name, struct prepared *prepared,
                                struct reply *reply, const char **server_name);

/* Make the statements that SQL names exist under those names, until the transaction is over. */
void prepare_under_client_names(struct exchange *exchange, struct effects effects, enum audience audience);

/* Take in a ParameterDescription, RowDescription or NoData for a reply whose duty is a shape. */
void prepare_take_description(struct exchange *exchange, const struct reply *reply, char type,
                              struct bytes body);

/* The message of `reply` has succeeded; has failed; or has been skipped after an earlier one failed. */
void prepare_commit(struct exchange *exchange, const struct reply *reply);
void prepare_fail(struct exchange *exchange, const struct reply *reply);
void prepare_undo(struct exchange *exchange, const struct reply *reply);
