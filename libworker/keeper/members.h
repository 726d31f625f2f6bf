/* Sending to workers, and finding out whether one still runs. */
#pragma once
#include "keeper/state.h"

struct member *member_create(struct keeper *keeper, struct herd_worker_identity identity);
void member_free(struct member *member);

void member_send(struct member *member, const struct record *record);

/* Report the worker to the supervisor unless its loop turns within a few seconds. */
void member_check_on(struct member *member);

/* What the worker's own entry on the board says of the share's pool. */
struct sighting member_observe(struct member *member, struct share *share);
struct application_list member_applications(struct member *member, struct share *share);
