#include "pool/applications.h"

#include <stdlib.h>

#include "credentials/policy.h"

enum {
    NAMES_MAX = 256 /* of one pool; further ones count under the name of their settings, or as OTHERS */
};

static const char OTHERS[] = "(others)";

struct application_name application_name_of(const char *given, const struct herd_peer *peer)
{
    struct application_name name = {0};
    name_copy(name.text, sizeof name.text, given != NULL && given[0] != '\0' ? given : peer_text(peer).text);
    return name;
}

static uint64_t hash_of(const struct pool *pool, const char *name)
{
    return hash_bytes(name, strlen(name), pool->node.hash);
}

struct application *application_find(struct pool *pool, const char *name)
{
    TABLE_EACH_MATCH (node, &pool->pools->applications, hash_of(pool, name)) {
        struct application *application = CONTAINER_OF(node, struct application, node);
        if (application->pool == pool && strcmp(application->entry->name, name) == 0)
            return application;
    }
    return NULL;
}

static void read_rules(struct application *application)
{
    const struct herd_settings *settings = application->pool->pools->process->settings;
    application->has_limit = snapshot_application_rules(settings, application->entry->name).max_servers > 0;
}

static struct application *create(struct pool *pool, const struct application_name *name,
                                  const struct herd_peer *peer)
{
    struct board *board = pool->pools->process->board;
    struct application *application = memory_zeroed(sizeof *application);
    application->pool = pool;
    application->entry = board_take_application(board, board_pool_index(board, pool->entry), name->text);
    if (application->entry == NULL) {
        application->entry = &application->unlisted;
        memcpy(application->unlisted.name, name->text, sizeof name->text);
    }
    application->entry->host = (uint32_t)hash_bytes(peer->address, sizeof peer->address, 0);
    application->entry->changed_ns = pool_now(pool);
    table_insert(&pool->pools->applications, &application->node, hash_of(pool, name->text));
    list_init(&application->waiters);
    read_rules(application);
    list_append(&pool->applications, &application->link);
    pool->application_count++;
    return application;
}

static void application_free(struct application *application)
{
    struct pool *pool = application->pool;
    task_cancel(&application->report);
    timer_stop(pool_loop(pool), &application->slice);
    board_free_application(application->entry);
    table_remove(&pool->pools->applications, &application->node);
    list_remove(&application->link);
    pool->application_count--;
    free(application);
}

void application_free_if_unused(struct application *application)
{
    bool owes_keeper = application->told_held > 0 || application->told_wanting || application->owes_report;
    if (application->entry->clients == 0 && application->entry->servers == 0 && !owes_keeper)
        application_free(application);
}

struct application *application_join(struct pool *pool, const char *given, const struct herd_peer *peer)
{
    struct application_name name = application_name_of(given, peer);
    struct application *application = application_find(pool, name.text);
    if (application == NULL && pool->application_count >= NAMES_MAX) {
        const struct herd_settings *settings = pool->pools->process->settings;
        const struct herd_application *listed = snapshot_application(settings, name.text);
        name = application_name_of(listed != NULL ? snapshot_text(settings, listed->name) : OTHERS, peer);
        application = application_find(pool, name.text);
    }
    if (application == NULL)
        application = create(pool, &name, peer);
    application->entry->clients++;
    return application;
}

void application_part(struct application *application)
{
    application->entry->clients--;
    application_free_if_unused(application);
}

void application_count_server(struct application *application, int change)
{
    struct herd_application_entry *entry = application->entry;
    uint64_t now_ns = pool_now(application->pool);
    entry->server_ns = application_server_ns(entry, now_ns);
    entry->changed_ns = now_ns;
    entry->servers += (uint32_t)change;
    entry->uses += change < 0;
}

void applications_configure(struct pool *pool)
{
    LIST_EACH (link, &pool->applications)
        read_rules(CONTAINER_OF(link, struct application, link));
}

void applications_free(struct pool *pool)
{
    LIST_EACH (link, &pool->applications)
        application_free(CONTAINER_OF(link, struct application, link));
}
