/* Bringing each record in a worker's mailboxes to the part that it is for. */
#pragma once
#include "worker/state.h"

/* The handler of `process.supervisor`. */
void orders_take(struct mailbox *mailbox, struct record *order);

/* Those of `keeper`. */
void orders_take_from_keeper(struct mailbox *mailbox, struct record *record);
void orders_keeper_gone(struct mailbox *mailbox);
