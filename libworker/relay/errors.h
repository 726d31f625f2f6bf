/* A server's ErrorResponse: who hears of it, and in what words. */
#pragma once
#include "relay/pass.h"
#include "protocol/frame.h"

enum fate errors_take(struct pass *pass, const struct frame *frame);
