/* Closing a client's socket without losing the last bytes that it is owed. */
#pragma once
#include "session/sessions.h"

/* Takes the stream over, closes it once its output has gone or a time limit has passed, and counts it out. */
void farewell(struct sessions *sessions, struct stream *stream);
