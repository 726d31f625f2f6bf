#include "relay/wait_reason.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "pool/holders.h"
#include "protocol/report.h"
#include "relay/activity.h"

struct wait_reason {
    const char *sqlstate;
    const char *awaited;
    const char *remedy;
    char cause[640]; /* which limit, and who has the servers; it may be empty */
};

static const char *trouble_of(const struct pool *pool)
{
    if (buffer_size(&pool->trouble) > 0)
        return report_field(buffer_bytes(&pool->trouble), 'M');
    const struct herd_settings *settings = pool->pools->process->settings;
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    for (size_t i = 0; i < settings->backends.count; i++) {
        if (backends[i].trouble != 0)
            return snapshot_text(settings, backends[i].trouble);
    }
    return "no backend can serve this database now";
}

static struct wait_reason at_limit(const char *limit, uint32_t servers, struct holders holders,
                                   const char *remedy)
{
    struct wait_reason reason = {"53300", "a server connection", remedy, ""};
    (void)snprintf(reason.cause, sizeof reason.cause, "%s allows %u%s%s", limit, servers,
                   holders.servers > 0 ? ", in use by " : "", holders.text);
    return reason;
}

static struct wait_reason at_ceiling(struct pool *pool)
{
    static const char *const limits[] = {
        [HERD_CEILING_USER] = "the user's max_servers",
        [HERD_CEILING_DATABASE] = "the database's max_servers",
        [HERD_CEILING_ROLE] = "this pooler's part of the role's CONNECTION LIMIT",
        [HERD_CEILING_DBNAME] = "this pooler's part of the database's CONNECTION LIMIT",
        [HERD_CEILING_BACKEND] = "pool.backend_limit"};
    enum herd_ceiling_kind kind = size_min(pool->full.kind, HERD_CEILING_BACKEND);
    struct holders_scope scope = {.pool.backend_id = kind >= HERD_CEILING_ROLE ? pool->key.backend_id : 0};
    if (kind == HERD_CEILING_USER || kind == HERD_CEILING_ROLE)
        memcpy(scope.pool.user, pool->key.user, HERD_NAME_SIZE);
    else if (kind == HERD_CEILING_DATABASE)
        memcpy(scope.pool.database, pool->key.database, HERD_NAME_SIZE);
    else if (kind == HERD_CEILING_DBNAME)
        memcpy(scope.pool.dbname, pool->key.dbname, HERD_NAME_SIZE);
    bool is_servers = kind == HERD_CEILING_BACKEND && pool->full.is_allowance;
    struct holders holders = holders_find(pool->pools, &scope);
    /* An allowance may have risen since the keeper spoke of it. */
    bool has_risen = pool->full.is_allowance && holders.servers > pool->full.limit;
    return at_limit(is_servers ? "this pooler's part of max_connections (pool.backend_limit)" : limits[kind],
                    has_risen ? holders.servers : pool->full.limit, holders,
                    "Raise that limit, or shorten transactions; pool.wait_timeout limits this wait.");
}

static struct wait_reason lack_of_servers(const struct client *client)
{
    struct pool *pool = client->pool;
    const struct herd_settings *settings = pool->pools->process->settings;
    const char *name = client->waiter.application->entry->name;
    struct application_rules rules = snapshot_application_rules(settings, name);
    if (client->waiter.kind == WAIT_TURN && rules.max_servers > 0) {
        struct holders own =
            holders_find(pool->pools, &(struct holders_scope){.application_rules = rules.id});
        if (own.servers >= rules.max_servers)
            return at_limit("the application's max_servers", rules.max_servers, own,
                            "Raise it in [applications], or shorten transactions; "
                            "pool.wait_timeout limits this wait.");
    }
    if (pool_now(pool) < pool->full_until_ns && pool->full.limit > 0)
        return at_ceiling(pool);

    struct holders holders = holders_find(pool->pools, &(struct holders_scope){.pool = pool->key});
    uint32_t size = (uint32_t)pool->rules.settings.size;
    struct wait_reason reason =
        at_limit("pool.size", size, holders,
                 "Raise pool.size, or shorten transactions; pool.wait_timeout limits this wait.");
    size_t length = strlen(reason.cause);
    if (client->waiter.kind == WAIT_TURN && holders.servers < size)
        (void)snprintf(reason.cause + length, sizeof reason.cause - length, "; the rest are kept %s",
                       pool->rules.reserved_servers > 0 ? "by reserved_servers"
                                                        : "for applications with quicker transactions");
    return reason;
}

static struct wait_reason wait_reason_of(const struct client *client)
{
    if (client->pool->rules.paused)
        return (struct wait_reason){"57P03", "the pooler to be resumed", "Run \"pgherd resume\".", ""};
    if (client->waiter.kind == WAIT_PIN)
        return (struct wait_reason){
            "53400", "a server connection that this statement may pin",
            "Other clients hold as many as pool.max_pinned allows. Raise it, and pool.size.", ""};
    if (client->waiter.kind == WAIT_STANDBY)
        return (struct wait_reason){"40001", "the standby that runs this transaction to catch up",
                                    "Run the transaction again; pool.wait_timeout limits this wait.", ""};
    if (!pool_is_troubled(client->pool))
        return lack_of_servers(client);
    struct wait_reason reason = {"57P03", "the database server to come back",
                                 "pool.failover_timeout limits this wait.", ""};
    name_copy(reason.cause, sizeof reason.cause, trouble_of(client->pool));
    return reason;
}

void wait_reason_give_notice(struct client *client)
{
    struct wait_reason reason = wait_reason_of(client);
    client->pending->noticed = true;
    report_write(&client->stream.out, "NOTICE", "00000", reason.remedy, "pgherd is waiting for %s%s%s",
                 reason.awaited, reason.cause[0] != '\0' ? ": " : "", reason.cause);
    client_wake(client);
}

void wait_reason_end_wait(struct client *client)
{
    struct pool *pool = client->pool;
    struct wait_reason reason = wait_reason_of(client);
    double seconds = clock_seconds(client_now(client) - client->waiter.since_ns);
    const char *colon = reason.cause[0] != '\0' ? ": " : "";
    pool->entry->counters.wait_timeouts++;
    LOG_WARNING("a client of database \"%s\" gave up after waiting %.1f s for %s%s%s. %s", pool->key.database,
                seconds, reason.awaited, colon, reason.cause, reason.remedy);
    report_write(client_refusal(client), client->started ? "ERROR" : "FATAL", reason.sqlstate, reason.remedy,
                 "pgherd timed out after waiting %.1f s for %s%s%s", seconds, reason.awaited, colon,
                 reason.cause);
    activity_report_refusal(client, HERD_INCIDENT_WAIT_TIMEOUT);
}
