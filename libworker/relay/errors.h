/* A server's ErrorResponse: who hears of it, and in what words. */
#pragma once
#include "protocol/frame.h"
#include "relay/pass.h"

enum fate errors_take(struct pass *pass, const struct frame *frame);
