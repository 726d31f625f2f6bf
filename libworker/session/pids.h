/* Process ids in a client's statements. A client is known by its start-up id, and by the one that
 * pg_backend_pid() has given it. That one is a real process's, which then serves no other client, so that the
 * id never means another. */
#pragma once
#include "session/session.h"

enum {
    PIDS_MAX = 256 /* in one statement; any further ones are left as they are */
};

/* Whether the statement's pg_backend_pid() must give an id that is not its present server's. */
bool pids_is_told_another(const struct session *session, const struct request *request);

/* A statement is being sent. */
void pids_note(struct session *session, const struct request *request);

void pids_list_text(struct progress *progress, struct bytes text);
void pids_list_parameter(struct progress *progress, struct bytes bind_rest, uint32_t number);

/* Returns whether any was replaced; `out` then has the new text. */
bool pids_translate_text(const struct progress *progress, struct bytes text, struct buffer *out);

/* `numbers` are those of the parameters, as on the wire. `out` stays empty if none was replaced. */
void pids_translate_bind(const struct progress *progress, struct bytes bind_rest, struct bytes numbers,
                         struct buffer *out);

static inline struct pid_mapping *pids_of(const struct progress *progress)
{
    return (struct pid_mapping *)(void *)buffer_data(&progress->pids);
}

static inline size_t pids_count(const struct progress *progress)
{
    return buffer_size(&progress->pids) / sizeof(struct pid_mapping);
}
