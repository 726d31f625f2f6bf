/* Making a client's prepared statements exist on whichever server it has. Named ones go by a name made from
 * their content, so that clients share them. Functions that return false have the message wait or be refused.
 *
 * Within a batch a message runs only if all before it did, so a Parse or a Close counts at once, and is
 * undone if it is skipped. A message that depends on an earlier batch waits for its replies. */
#pragma once
#include "session/session.h"

/* How to send a Bind or a Describe. */
struct use {
    struct entry entry;
    struct statement_name name; /* empty: as the client has it */
};

/* Find what the client means by `name`; NULL if it has no such statement. */
MUST_CHECK bool prepare_look_up(struct session *session, const char *name, struct prepared **found);

/* Send the client's Parse, under a name that is not empty. */
MUST_CHECK bool prepare_named(struct session *session, const char *name, struct statement *statement);

/* The entries for the client's own Parse of the unnamed statement; for a message that drops that one; and for
 * a Close of another, which may be NULL. */
struct entry prepare_unnamed(struct session *session, struct statement *statement);
struct entry prepare_drop_unnamed(struct session *session);
struct entry prepare_close(struct session *session, struct prepared *prepared);

/* Have the server ready for a message of this type that uses `name`. */
MUST_CHECK bool prepare_for_use(struct session *session, char type, const char *name,
                                struct prepared *prepared, struct use *use);

/* Likewise, for one Bind, with another text. */
void prepare_edited(struct session *session, struct prepared *prepared, struct bytes sql, struct use *use);

/* In a failed transaction nothing can be prepared again, yet PostgreSQL describes a statement that returns no
 * rows. Returns true if that description has been written to `out`. */
bool prepare_describe_from_memory(struct session *session, const struct prepared *prepared,
                                  struct buffer *out);

void prepare_close_cached(struct session *session, enum audience audience);

/* The client's name for the statement that the entry uses under another, or NULL. */
const char *prepare_client_name(const struct entry *entry, struct statement_name *server_name);

void prepare_release(struct session *session);
