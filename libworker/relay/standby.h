/* The last look at each message that is about to go to a standby's server connection. */
#pragma once
#include "relay/assignment.h"

/* Returns false if the message has to wait, has been refused, or goes to the primary after all. In the last
 * case the pending message has been forgotten. */
MUST_CHECK bool standby_admit(struct assignment *assignment, struct request *request);

/* For a query whose text has streamed past, and which has nowhere else to go. It may be refused. */
void standby_review_long(struct assignment *assignment, const struct request *request);
