/* A statement's literals are read when it is parsed, under that moment's encoding, time zone and styles. To
 * prepare it again after the client has changed one, the old values are put in force around the Parse. */
#pragma once
#include "session/session.h"

/* What the statement is known by on a server: its text, its context and the client's search_path. */
struct statement_key parse_context_key(const struct session *session, const struct statement *statement,
                                       struct parse_context context);

/* The client's own Parse is about to be sent. Returns the key for that copy, which is one that no other
 * client will come by if the context is not known yet. */
struct statement_key parse_context_remember(struct session *session, struct prepared *prepared);

/* Returns false if the present context has to be read first. */
MUST_CHECK bool parse_context_is_ready(struct session *session, const struct prepared *prepared);

/* These go around a Parse, and send nothing unless a setting has changed. */
void parse_context_enter(struct session *session, const struct prepared *prepared);
void parse_context_leave(struct session *session, const struct prepared *prepared);

static inline bool parse_context_is_hidden(const struct session *session)
{
    return session->hides_context || session->transaction.hides_context;
}
