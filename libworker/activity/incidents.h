/* Mishaps that the supervisor keeps as events. The first of a kind and client is sent at once, and its
 * repeats within a second go as one count. Like the log, there is one of these in a process. */
#pragma once
#include "pgherd/activity.h"
#include "shared/process.h"

/* Until then, nothing is reported. */
void incidents_open(struct process *process);

/* `client` may be NULL. */
struct herd_incident incident_of_client(enum herd_incident_kind kind, const struct herd_pool_key *pool,
                                        const struct herd_client_entry *client);

struct herd_incident incident_of_login(const struct herd_login_names *names, const struct herd_peer *peer);

__attribute__((format(printf, 3, 4))) void incident_report(struct herd_incident incident, const char *query,
                                                           const char *format, ...);

/* Send the repeats now. */
void incidents_flush(void);
