/* The keeper's side of accepting: it acts when a listen queue is not moving, and turns clients away under
 * listen.when_full = "refuse". */
#pragma once
#include "accept/refusal.h"

struct watchdog;

struct watchdog *watchdog_create(struct process *process, accepted_cancel_handler *cancel, void *context);
void watchdog_configure(struct watchdog *watchdog);

/* A record of HERD_FAMILY_ACCEPT has come from the supervisor. */
void watchdog_handle(struct watchdog *watchdog, struct record *record);

/* The worker of `slot` has exited, perhaps with the token. */
void watchdog_worker_gone(struct watchdog *watchdog, uint32_t slot);

/* The supervisor is gone: close the listening sockets. */
void watchdog_stop(struct watchdog *watchdog);
