/* Closing a client's socket without losing the last bytes that it is owed. */
#pragma once
#include "relay/relay.h"

/* Takes the stream over, closes it once its output has gone or a time limit has passed, and counts it out. */
void lingering_close(struct relay *relay, struct stream *stream);
