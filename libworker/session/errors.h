/* A server's ErrorResponse: who hears of it, and in what words. */
#pragma once
#include "session/pass.h"
#include "wire/frame.h"

/* `reply` is the first that is owed, or NULL. */
enum fate errors_take(struct pass *pass, const struct reply *reply, const struct frame *frame);
