/* Whether a standby would give the same answer as the primary. Each function gives an enum
 * herd_primary_reason, which is 0 if it would. */
#pragma once
#include "pgherd/reads.h"
#include "session/session.h"

/* One statement. `reached` is all that it may run. */
unsigned reads_judge_statement(struct effects effects, uint64_t reached);

/* The beginning of a transaction; `bits` are the effects of its statements' own text. */
unsigned reads_judge_beginning(const struct client_session *client, enum herd_reads reads, uint64_t bits);

/* Whether the statement must not run on a standby even if it has nowhere else to go. */
bool reads_rule_out(uint64_t reached);

/* Whether a standby's defaults are those that the client has been told. */
bool reads_defaults_agree(const struct session *session);

/* Whether a server reports this about itself, and not about the session. */
bool reads_is_server_parameter(const char *name);

/* Give those the server's values. */
void reads_adopt_server_parameters(struct parameters **known, const struct parameters *reported);
