#include "session/obstacle.h"

#include "base/clock.h"
#include "base/log.h"
#include "wire/report.h"

struct obstacle {
    const char *sqlstate;
    const char *awaited;
    const char *remedy;
};

static struct obstacle obstacle_of(const struct client *client)
{
    if (client->pool->rules.paused)
        return (struct obstacle){"57P03", "the pooler to be resumed", "Run \"pgherd resume\"."};
    if (client->waiter.kind == WAIT_PIN)
        return (struct obstacle){
            "53400", "a server connection that this statement may pin",
            "Other clients hold as many as pool.max_pinned allows. Raise it, and pool.size."};
    if (pool_is_troubled(client->pool))
        return (struct obstacle){"57P03", "the database server to come back",
                                 "pool.failover_timeout limits this wait."};
    return (struct obstacle){"53300", "a server connection",
                             "All are in use. Raise pool.size, or shorten transactions; "
                             "pool.wait_timeout limits this wait."};
}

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

void obstacle_give_notice(struct client *client)
{
    struct obstacle obstacle = obstacle_of(client);
    client->pending.noticed = true;
    report_write(&client->stream.out, "NOTICE", "00000", obstacle.remedy, "pgherd is waiting for %s",
                 obstacle.awaited);
    client_wake(client);
}

void obstacle_end_wait(struct client *client)
{
    struct pool *pool = client->pool;
    struct obstacle obstacle = obstacle_of(client);
    double seconds = clock_seconds(client_now(client) - client->waiter.since_ns);
    const char *cause = pool_is_troubled(pool) ? trouble_of(pool) : "";
    pool->entry->counters.wait_timeouts++;
    LOG_WARNING("a client of database \"%s\" gave up after waiting %.1f s for %s. %s", pool->key.database,
                seconds, obstacle.awaited, obstacle.remedy);
    report_write(client_refusal(client), client->greeted ? "ERROR" : "FATAL", obstacle.sqlstate,
                 obstacle.remedy, "pgherd timed out after waiting %.1f s for %s%s%s", seconds,
                 obstacle.awaited, cause[0] != '\0' ? ": " : "", cause);
}
