/* The limits on clients per database and per user, over all workers. */
#pragma once
#include "shared/process.h"

enum quota_verdict {
    QUOTA_GRANTED,
    QUOTA_CONTENDED, /* another worker may be taking the last place: ask again in a moment */
    QUOTA_DATABASE_FULL,
    QUOTA_USER_FULL
};

/* Claim a place. Call quota_settle() whatever the verdict, once the client is counted in a pool or gone. */
enum quota_verdict quota_claim(struct process *process, const struct herd_login_names *names);
void quota_settle(struct process *process);
