/* A statement's literals are read when it is parsed, under that moment's encoding, time zone and styles. To
 * prepare it again after the client has changed one, the old values are put in force around the Parse. */
#pragma once
#include "session/exchange.h"
#include "session/statements.h"

/* The client's own Parse is about to be sent. */
void meaning_remember(const struct exchange *exchange, struct prepared *prepared);

/* These go around a Parse, and send nothing unless a setting may have changed. */
void meaning_enter(struct exchange *exchange, const struct prepared *prepared);
void meaning_leave(struct exchange *exchange, const struct prepared *prepared);
