/* Runs of internal queries that the client waits for. They are begun with nothing outstanding, and leave the
 * client's settings and its transaction as they were, even if they fail. */
#pragma once
#include "session/session.h"

/* `finish` is called when all is answered; any error is then in the pipeline. It may begin further work.
 * In the middle of a client's batch there can be no Sync, and an error is the client's. */
__attribute__((cold)) void work_begin(struct session *session, void (*finish)(struct session *session));
void work_end(struct session *session);

void work_ignore_outcome(struct session *session);

/* End the client's batch, where nothing in it could be undone by a later error. */
void work_end_batch(struct session *session);

/* Undo the client's transaction, once what is outstanding has been answered. */
void work_roll_back(struct session *session);

/* Have the rest run in a transaction of its own, or in a savepoint of the client's. Not in a client's batch.
 */
void work_enclose(struct session *session);

/* These hold until it ends, and come after work_enclose(). */
void work_drop_identity(struct session *session);
void work_reset_all(struct session *session);
void work_use_server_encoding(struct session *session);
void work_use_own_path(struct session *session);

/* Whether all that the client has set is of the kind that drivers do, which no query of ours notices. */
bool work_can_ignore_settings(const struct session *session);

/* All of the above that is needed for the catalog to be read as the login would, whatever the client has set.
 */
void work_isolate(struct session *session, bool trusts_settings);

void work_run(struct session *session, const struct internal_query *query, struct bytes argument,
              const struct reply_handler *handler);

/* Gives a row of a name and a value for each of `names`, which are terminated. NULL if there is no such
 * setting. */
void work_read_settings(struct session *session, struct bytes names, struct entry entry);

/* The cells of such a row, terminated, are appended to `pairs`. Returns false if it is cut or malformed. */
bool work_take_setting(const struct frame *frame, struct buffer *pairs);

/* Call it when nothing is outstanding. */
void work_advance(struct session *session);

/* The error's SQLSTATE, or "" if there has been none. */
const char *work_sqlstate(const struct session *session);

extern const struct internal_query WORK_BEGIN;
extern const struct internal_query WORK_COMMIT;
extern const struct internal_query WORK_RESET_ALL;
extern const struct internal_query WORK_RAW_ENCODING;
extern const struct internal_query WORK_DISCARD_SEQUENCES;
