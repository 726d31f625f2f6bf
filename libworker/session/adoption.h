/* Deciding, from what a probe has read, which settings are the client's to carry, and which marks there are.
 */
#pragma once
#include "session/session.h"

/* Brings both sides' state up to date, and lists the probe's doubts and restricted settings. */
void adoption_take_settings(struct session *session);

/* The probe's listing now has those of its doubts that turned out not to be set. */
void adoption_drop_unset(struct session *session);

/* Give both sides a mark. */
void adoption_mark(struct session *session, const char *name);
