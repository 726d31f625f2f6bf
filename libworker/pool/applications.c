#include "pool/applications.h"

#include <stdlib.h>

#include "credentials/policy.h"

enum {
    NAMES_MAX = 256 /* of one pool; further ones count as OTHERS */
};

static const char OTHERS[] = "(others)";

struct application_name application_name_of(const char *given, const struct herd_peer *peer)
{
    struct application_name name = {0};
    name_copy(name.text, sizeof name.text, given != NULL && given[0] != '\0' ? given : peer_text(peer).text);
    return name;
}

static uint64_t hash_of(const struct pool *pool, const struct application_name *name)
{
    return hash_bytes(name->text, strlen(name->text), pool->node.hash);
}

static struct application *find(struct pool *pool, const struct application_name *name)
{
    TABLE_EACH_MATCH (node, &pool->pools->applications, hash_of(pool, name)) {
        struct application *application = CONTAINER_OF(node, struct application, node);
        if (application->pool == pool && strcmp(application->entry->name, name->text) == 0)
            return application;
    }
    return NULL;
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
    table_insert(&pool->pools->applications, &application->node, hash_of(pool, name));
    list_append(&pool->applications, &application->link);
    pool->application_count++;
    return application;
}

static void free_if_unused(struct application *application)
{
    struct pool *pool = application->pool;
    if (application->entry->clients > 0 || application->entry->servers > 0)
        return;
    board_free_application(application->entry);
    table_remove(&pool->pools->applications, &application->node);
    list_remove(&application->link);
    pool->application_count--;
    free(application);
}

struct application *application_join(struct pool *pool, const char *given, const struct herd_peer *peer)
{
    struct application_name name = application_name_of(given, peer);
    struct application *application = find(pool, &name);
    if (application == NULL && pool->application_count >= NAMES_MAX) {
        name = application_name_of(OTHERS, peer);
        application = find(pool, &name);
    }
    if (application == NULL)
        application = create(pool, &name, peer);
    application->entry->clients++;
    return application;
}

void application_part(struct application *application)
{
    application->entry->clients--;
    free_if_unused(application);
}

static void count_server(struct application *application, int change)
{
    struct herd_application_entry *entry = application->entry;
    uint64_t now_ns = pool_now(application->pool);
    entry->server_ns = application_server_ns(entry, now_ns);
    entry->changed_ns = now_ns;
    entry->servers += (uint32_t)change;
}

void application_begin_use(struct application *application, struct server *server)
{
    if (server->user != NULL)
        return;
    server->user = application;
    count_server(application, 1);
}

void application_end_use(struct server *server)
{
    struct application *application = server->user;
    if (application == NULL)
        return;
    server->user = NULL;
    count_server(application, -1);
    application->entry->uses++;
    free_if_unused(application);
}
