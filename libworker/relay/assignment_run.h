/* The server's side of the relay: all that an assignment does by itself, up to its end. */
#pragma once
#include "relay/assignment.h"

/* Read from the server, and take whatever step is due. The assignment may end. */
void assignment_run(struct assignment *assignment);
