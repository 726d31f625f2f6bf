#include "base/snapshot.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/table.h"

const struct herd_settings *snapshot_map(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_size < (off_t)sizeof(struct herd_settings)) {
        LOG_ERROR("the settings snapshot is missing or too short");
        return NULL;
    }
    size_t size = (size_t)status.st_size;
    struct herd_settings *settings = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (settings == MAP_FAILED) {
        LOG_ERROR("mmap() of the settings snapshot failed: %m");
        return NULL;
    }
    if (settings->size != size) {
        LOG_ERROR("the settings snapshot has %zu bytes, but says %u", size, settings->size);
        munmap(settings, size);
        return NULL;
    }
    madvise(settings, size, MADV_DONTDUMP); /* it holds secrets */
    return settings;
}

void snapshot_unmap(const struct herd_settings *settings)
{
    if (settings != NULL)
        munmap((void *)settings, settings->size);
}

const void *snapshot_find(const struct herd_settings *settings, struct herd_list list, size_t item_size,
                          const char *name)
{
    const char *items = snapshot_items(settings, list);
    size_t low = 0;
    size_t high = list.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const void *item = items + middle * item_size;
        int order = strcmp(name, snapshot_text(settings, *(const herd_text *)item));
        if (order == 0)
            return item;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

const struct herd_database *snapshot_database(const struct herd_settings *settings, const char *name)
{
    const struct herd_database *database =
        snapshot_find(settings, settings->databases, sizeof *database, name);
    return database != NULL ? database : &settings->other_databases;
}

const struct herd_user *snapshot_user(const struct herd_settings *settings, const char *name)
{
    return snapshot_find(settings, settings->users, sizeof(struct herd_user), name);
}

const struct herd_backend *snapshot_backend(const struct herd_settings *settings, uint64_t id)
{
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    for (size_t i = 0; i < settings->backends.count; i++) {
        if (backends[i].id == id)
            return &backends[i];
    }
    return NULL;
}

const struct herd_application *snapshot_application(const struct herd_settings *settings, const char *name)
{
    const struct herd_application *applications = snapshot_items(settings, settings->applications);
    for (size_t i = 0; i < settings->applications.count; i++) {
        if (fnmatch(snapshot_text(settings, applications[i].pattern), name, 0) == 0)
            return &applications[i];
    }
    return NULL;
}

struct application_rules snapshot_application_rules(const struct herd_settings *settings, const char *name)
{
    const struct herd_application *listed = snapshot_application(settings, name);
    if (listed == NULL)
        return (struct application_rules){.weight = 1};
    const char *table = snapshot_text(settings, listed->name);
    return (struct application_rules){hash_bytes(table, strlen(table), 1) | 1, listed->max_servers,
                                      listed->reserved_servers, listed->weight};
}

bool snapshot_expects_primary(const struct herd_settings *settings, uint64_t backend_id)
{
    const uint64_t *ids = snapshot_items(settings, settings->primaries);
    for (size_t i = 0; i < settings->primaries.count; i++) {
        if (ids[i] == backend_id)
            return true;
    }
    return false;
}

const char *snapshot_dbname(const struct herd_settings *settings, const char *name)
{
    const char *dbname = snapshot_text(settings, snapshot_database(settings, name)->dbname);
    return dbname[0] != '\0' ? dbname : name;
}

const char *snapshot_server_user(const struct herd_settings *settings, const char *database, const char *user)
{
    const char *forced = snapshot_text(settings, snapshot_database(settings, database)->server_user);
    return forced[0] != '\0' ? forced : user;
}

static void overlay(struct herd_pool_settings *base, const struct herd_pool_settings *layer)
{
    for (size_t offset = 0; offset < sizeof *base; offset += sizeof(int64_t)) {
        int64_t value = 0;
        memcpy(&value, (const char *)layer + offset, sizeof value);
        if (value != HERD_INHERIT)
            memcpy((char *)base + offset, &value, sizeof value);
    }
}

static bool serves(const struct herd_settings *settings, const struct herd_database *database, uint64_t id)
{
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    const uint32_t *indexes = snapshot_items(settings, database->backends);
    for (size_t i = 0; i < database->backends.count; i++) {
        if (backends[indexes[i]].id == id)
            return true;
    }
    return false;
}

static bool serves_reads(const struct herd_settings *settings, const struct herd_database *database,
                         uint64_t id)
{
    const struct herd_reader *readers = snapshot_items(settings, database->readers);
    for (size_t i = 0; i < database->readers.count; i++) {
        if (readers[i].backend_id == id)
            return true;
    }
    return false;
}

static uint64_t renewal_ns(const struct herd_settings *settings, const struct herd_pool_key *key)
{
    char name[32 + 2 * HERD_NAME_SIZE];
    if (snprintf(name, sizeof name, "%" PRIu64 " %zu %s%s", key->backend_id, strlen(key->user), key->user,
                 key->database) < 0)
        return 0;
    const struct herd_renewal *renewal = snapshot_find(settings, settings->renewals, sizeof *renewal, name);
    return renewal != NULL ? renewal->before_ns : 0;
}

struct pool_rules snapshot_pool_rules(const struct herd_settings *settings, const struct herd_pool_key *key)
{
    const struct herd_database *database = snapshot_database(settings, key->database);
    const struct herd_user *user = snapshot_user(settings, key->user);
    const struct herd_backend *backend = snapshot_backend(settings, key->backend_id);
    struct pool_rules rules = {
        .settings = settings->pool,
        .user_max_servers = user != NULL ? user->max_servers : 0,
        .database_max_servers = database->max_servers,
        .reserved_servers = settings->reserved_servers,
        .paused = database->paused != 0,
        .is_down = backend != NULL && backend->is_down != 0,
        .reconnect_before_ns = database->reconnect_before_ns,
        .renew_before_ns = renewal_ns(settings, key),
        .abort_before_ns = backend != NULL ? backend->abort_before_ns : 0,
    };
    overlay(&rules.settings, &database->pool);
    if (user != NULL)
        overlay(&rules.settings, &user->pool);
    if (rules.settings.max_pinned == HERD_INHERIT)
        rules.settings.max_pinned = rules.settings.size == 1 ? 1 : rules.settings.size * 3 / 4;
    if (database->target_is_standby)
        rules.settings.reads = HERD_READS_PRIMARY;
    bool has_dbname = strncmp(key->dbname, snapshot_dbname(settings, key->database), HERD_NAME_SIZE - 1) == 0;
    bool has_names =
        has_dbname && strcmp(key->user, snapshot_server_user(settings, key->database, key->user)) == 0;
    rules.is_for_reads = has_names && rules.settings.reads != HERD_READS_PRIMARY &&
                         serves_reads(settings, database, key->backend_id);
    rules.routed = rules.is_for_reads || (has_names && serves(settings, database, key->backend_id));
    return rules;
}
