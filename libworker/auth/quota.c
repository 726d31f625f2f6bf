/* A worker shows its claim and then reads the others' claims and counts. Of two that race for a place, at
 * least one therefore sees the other, and the limit is never passed. */
#include "auth/quota.h"

#include "base/table.h"

struct tally {
    uint64_t mark; /* stands for the name in a claim; 0 if it has no limit */
    uint64_t limit;
    uint64_t clients;
    uint64_t claims;
};

static struct tally begin_tally(const char *name, uint32_t limit)
{
    return (struct tally){.mark = limit > 0 ? hash_bytes(name, strlen(name), 0) | 1 : 0, .limit = limit};
}

static uint64_t count_in_shared_pool(struct board *board, uint32_t index, uint32_t pool, const char *user)
{
    uint32_t count = 0;
    uint64_t found = 0;
    const struct herd_client_entry *clients = board_clients(board, index, &count);
    for (uint32_t i = 0; i < count; i++)
        found += clients[i].state != HERD_CLIENT_FREE && clients[i].pool == pool &&
                 board_client_is_user(board, index, i, user);
    return found;
}

static void count_slot(struct process *process, uint32_t index, const struct herd_login_names *names,
                       struct tally *database, struct tally *user)
{
    struct board *board = process->board;
    struct herd_slot *slot = board_slot(board, index);
    if (slot->state == HERD_WORKER_ABSENT)
        return;
    if (index != board_own_index(board)) {
        database->claims +=
            __atomic_load_n(&slot->login.admitting_database, __ATOMIC_SEQ_CST) == database->mark;
        user->claims += __atomic_load_n(&slot->login.admitting_user, __ATOMIC_SEQ_CST) == user->mark;
    }
    if (slot->clients == 0)
        return;
    uint32_t count = 0;
    const struct herd_pool_entry *pools = board_pools(board, index, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (!pools[i].in_use)
            continue;
        if (memcmp(pools[i].key.database, names->database, HERD_NAME_SIZE) == 0)
            database->clients += pools[i].clients;
        if (user->limit == 0)
            continue;
        char name[HERD_NAME_SIZE] = {0};
        memcpy(name, pools[i].key.database, sizeof name - 1);
        if (snapshot_database(process->settings, name)->server_user != 0)
            user->clients += count_in_shared_pool(board, index, i, names->user);
        else if (memcmp(pools[i].key.user, names->user, HERD_NAME_SIZE) == 0)
            user->clients += pools[i].clients;
    }
}

static bool is_reached(const struct tally *tally, uint64_t extra)
{
    return tally->limit > 0 && tally->clients + extra >= tally->limit;
}

enum quota_verdict quota_claim(struct process *process, const struct herd_login_names *names)
{
    const struct herd_user *listed = snapshot_user(process->settings, names->user);
    struct tally user = begin_tally(names->user, listed != NULL ? listed->max_clients : 0);
    struct tally database =
        begin_tally(names->database, snapshot_database(process->settings, names->database)->max_clients);
    if (user.limit == 0 && database.limit == 0)
        return QUOTA_GRANTED;

    __atomic_store_n(&process->slot->login.admitting_database, database.mark, __ATOMIC_SEQ_CST);
    __atomic_store_n(&process->slot->login.admitting_user, user.mark, __ATOMIC_SEQ_CST);
    for (uint32_t index = HERD_KEEPER_SLOT + 1; index < board_slots_used(process->board); index++)
        count_slot(process, index, names, &database, &user);
    if (is_reached(&user, 0))
        return QUOTA_USER_FULL;
    if (is_reached(&database, 0))
        return QUOTA_DATABASE_FULL;
    return is_reached(&user, user.claims) || is_reached(&database, database.claims) ? QUOTA_CONTENDED
                                                                                    : QUOTA_GRANTED;
}

void quota_settle(struct process *process)
{
    __atomic_store_n(&process->slot->login.admitting_database, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&process->slot->login.admitting_user, 0, __ATOMIC_RELEASE);
}
