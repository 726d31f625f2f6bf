/* A session from its beginning to its end, as the relay drives it. This is the only module that knows in
 * which order the policies have their say. */
#pragma once
#include "session/session.h"

/* The session must be zeroed, or have been through session_end(). */
void session_begin(struct session *session, struct client_session *client, struct server *server);
void session_end(struct session *session);

/* The client and its server have come from another worker, and have nothing to be told. */
void session_resume(struct session *session, bool has_written);

/* Whether the two could go there. */
bool session_is_ready_to_move(const struct session *session);

/* Give the server a new process, with these start-up parameters. */
void session_reopen(struct session *session, struct bytes parameters);

/* The effects of all that a statement may run, its own included. */
uint64_t session_reached_by(struct session *session, struct effects effects);

/* Before any of the client's messages. Fills in `reached`. Returns false if the request has to wait, or has
 * been refused; it is to be called again each time that the client is woken. */
MUST_CHECK bool session_admit(struct session *session, struct request *request);

/* A Query, a Bind or a FunctionCall is being sent; in session mode, a Parse too. */
void session_note(struct session *session, const struct request *request, bool resets_are_followed);

/* A Parse is being sent in transaction mode; an Execute has been. */
void session_note_parse(struct session *session, const struct statement *statement);
void session_follow_execute(struct session *session, const char *portal);

/* What was sent behind a replay has not run. */
void session_take_back(struct session *session);

/* What follows some statements depends on their outcome, so have the client's next message wait for it. */
void session_hold_if_needed(struct session *session);

/* These are for the client's own statements. */
void session_take_tag(struct session *session, const char *tag);
void session_take_error(struct session *session);

/* Call it whenever nothing is outstanding. Returns true if the session has nothing to do by itself. */
MUST_CHECK bool session_advance(struct session *session);

enum settling {
    SETTLE_URGENT, /* what the client's next statement or an operator may depend on */
    SETTLE_ALL     /* so that the two can part */
};

/* Between transactions, after session_advance(). Returns true once it has been done. */
MUST_CHECK bool session_settle(struct session *session, enum settling settling);

/* Whether SETTLE_ALL would have nothing to do. */
bool session_is_settled(const struct session *session);

/* Whether the client may have settings or pins that only this server knows of. */
bool session_may_have_state(const struct session *session);

/* When it should look again, if it is waiting for another session's check. */
uint64_t session_next_check_ns(const struct session *session);

/* Of a settled session that is not pinned. */
enum keep_reason session_keep_reason(const struct session *session);
