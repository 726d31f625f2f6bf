/* Two cheap proofs that what a check once found still holds.
 *
 * The server's snapshot covers everything, as long as no transaction that writes has ended.
 *
 * A table with many partitions is slow to check. But PostgreSQL parses a prepared statement again once a
 * relation that it names has changed, and a literal 'now' then takes a new value. So a statement that names
 * them all covers those. */
#pragma once
#include "session/session.h"

/* These go first in a check. */
void watch_snapshot(struct session *session);
void watch_relations(struct session *session);

/* Whether the server's watch would cover the entry, if it found no change. */
bool watch_covers(const struct session *session, const struct catalog_entry *entry);

/* Have it cover these object ids, as on the wire, from some time on. */
void watch_add(struct catalog *catalog, struct catalog_entry *entry, struct bytes relations);
