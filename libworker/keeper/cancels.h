/* Routing a client's cancel request to the worker that has the client. */
#pragma once
#include "keeper/state.h"

/* `asker` gets CANCEL_ANSWERED, within a time limit. It is NULL if no one waits for that. */
void cancels_route(struct keeper *keeper, struct member *asker, const struct herd_cancel *cancel);

void cancels_done(struct member *member, const struct herd_cancel *answer);
void cancels_forget_member(struct member *member);
