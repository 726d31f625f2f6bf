#include "relay/wait_reason.h"

#include "base/clock.h"
#include "base/log.h"
#include "protocol/report.h"

struct wait_reason {
    const char *sqlstate;
    const char *awaited;
    const char *remedy;
};

static struct wait_reason wait_reason_of(const struct client *client)
{
    if (client->pool->rules.paused)
        return (struct wait_reason){"57P03", "the pooler to be resumed", "Run \"pgherd resume\"."};
    if (client->waiter.kind == WAIT_PIN)
        return (struct wait_reason){
            "53400", "a server connection that this statement may pin",
            "Other clients hold as many as pool.max_pinned allows. Raise it, and pool.size."};
    if (client->waiter.kind == WAIT_STANDBY)
        return (struct wait_reason){"40001", "the standby that runs this transaction to catch up",
                                    "Run the transaction again; pool.wait_timeout limits this wait."};
    if (pool_is_troubled(client->pool))
        return (struct wait_reason){"57P03", "the database server to come back",
                                    "pool.failover_timeout limits this wait."};
    return (struct wait_reason){"53300", "a server connection",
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

void wait_reason_give_notice(struct client *client)
{
    struct wait_reason reason = wait_reason_of(client);
    client->pending->noticed = true;
    report_write(&client->stream.out, "NOTICE", "00000", reason.remedy, "pgherd is waiting for %s",
                 reason.awaited);
    client_wake(client);
}

void wait_reason_end_wait(struct client *client)
{
    struct pool *pool = client->pool;
    struct wait_reason reason = wait_reason_of(client);
    double seconds = clock_seconds(client_now(client) - client->waiter.since_ns);
    const char *cause = pool_is_troubled(pool) ? trouble_of(pool) : "";
    pool->entry->counters.wait_timeouts++;
    LOG_WARNING("a client of database \"%s\" gave up after waiting %.1f s for %s. %s", pool->key.database,
                seconds, reason.awaited, reason.remedy);
    report_write(client_refusal(client), client->started ? "ERROR" : "FATAL", reason.sqlstate, reason.remedy,
                 "pgherd timed out after waiting %.1f s for %s%s%s", seconds, reason.awaited,
                 cause[0] != '\0' ? ": " : "", cause);
}
