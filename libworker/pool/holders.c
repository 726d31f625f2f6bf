#include "pool/holders.h"

#include <stdio.h>

#include "base/clock.h"

enum {
    COUNTED_MAX = 64, /* the servers of further names are only added up */
    NAMED_MAX = 3,
    REMEMBERED = 8
};

/* A whole queue can time out at once, and the board is read once for all of it. */
static const uint64_t ANSWER_LASTS_NS = 100 * MILLISECOND;

struct tally {
    struct {
        char name[HERD_NAME_SIZE];
        uint32_t servers;
    } names[COUNTED_MAX];
    uint32_t count;
    uint32_t servers;
};

struct holders_memory {
    struct holders_scope scope;
    struct holders answer;
    uint64_t until_ns;
};

static bool name_passes(const char *wanted, const char *name)
{
    return wanted[0] == '\0' || strncmp(wanted, name, HERD_NAME_SIZE) == 0;
}

static bool pool_passes(const struct herd_pool_key *wanted, const struct herd_pool_key *key)
{
    return (wanted->backend_id == 0 || wanted->backend_id == key->backend_id) &&
           name_passes(wanted->database, key->database) && name_passes(wanted->dbname, key->dbname) &&
           name_passes(wanted->user, key->user);
}

static void add(struct tally *tally, const char *name, uint32_t servers)
{
    uint32_t at = 0;
    while (at < tally->count && strcmp(tally->names[at].name, name) != 0)
        at++;
    tally->servers += servers;
    if (at == COUNTED_MAX)
        return;
    tally->count += at == tally->count;
    name_copy(tally->names[at].name, HERD_NAME_SIZE, name);
    tally->names[at].servers += servers;
}

static void count_slot(struct process *process, uint32_t slot, const struct holders_scope *scope,
                       struct tally *tally)
{
    uint32_t count = 0;
    uint32_t pool_count = 0;
    const struct herd_application_entry *entries = board_applications(process->board, slot, &count);
    const struct herd_pool_entry *pools = board_pools(process->board, slot, &pool_count);
    for (uint32_t i = 0; i < count; i++) {
        struct herd_application_entry entry = entries[i];
        entry.name[HERD_NAME_SIZE - 1] = '\0';
        if (entry.servers > 0 && entry.pool < pool_count &&
            pool_passes(&scope->pool, &pools[entry.pool].key) &&
            (scope->application_rules == 0 ||
             snapshot_application_rules(process->settings, entry.name).id == scope->application_rules))
            add(tally, entry.name, entry.servers);
    }
}

static struct holders describe(struct tally *tally)
{
    struct holders holders = {.servers = tally->servers};
    uint32_t unnamed = tally->servers;
    int size = 0;
    for (uint32_t place = 0; place < size_min(tally->count, NAMED_MAX); place++) {
        uint32_t most = 0;
        for (uint32_t at = 1; at < tally->count; at++)
            most = tally->names[at].servers > tally->names[most].servers ? at : most;
        size += snprintf(holders.text + size, sizeof holders.text - (size_t)size, "%s\"%s\" (%u)",
                         place > 0 ? ", " : "", tally->names[most].name, tally->names[most].servers);
        unnamed -= tally->names[most].servers;
        tally->names[most].servers = 0;
    }
    if (unnamed > 0)
        (void)snprintf(holders.text + size, sizeof holders.text - (size_t)size, " and others (%u)", unnamed);
    /* A name may be in another encoding than its reader's. */
    for (char *letter = holders.text; *letter != '\0'; letter++)
        *letter = (char)(*letter < ' ' || *letter > '~' ? '?' : *letter);
    return holders;
}

struct holders holders_find(struct pools *pools, const struct holders_scope *scope)
{
    struct process *process = pools->process;
    if (pools->holders == NULL)
        pools->holders = memory_zeroed(REMEMBERED * sizeof *pools->holders);
    struct holders_memory *memory = &pools->holders[hash_bytes(scope, sizeof *scope, 0) % REMEMBERED];
    if (process->loop.now_ns < memory->until_ns && memcmp(&memory->scope, scope, sizeof *scope) == 0)
        return memory->answer;
    struct tally tally = {0};
    for (uint32_t slot = HERD_KEEPER_SLOT + 1; slot < board_slots_used(process->board); slot++)
        count_slot(process, slot, scope, &tally);
    *memory = (struct holders_memory){*scope, describe(&tally), process->loop.now_ns + ANSWER_LASTS_NS};
    return memory->answer;
}
