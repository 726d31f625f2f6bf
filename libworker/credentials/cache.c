#include "credentials/cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum {
    CACHE_MAX_ENTRIES = 4096
};

struct cached {
    struct table_node node;
    struct link link;
    uint64_t entry[];
};

void cache_init(struct cache *cache, size_t key_size, size_t entry_size, void (*release)(void *entry))
{
    *cache = (struct cache){
        .seed = random_u64(), .key_size = key_size, .entry_size = entry_size, .release = release};
    list_init(&cache->by_use);
}

void *cache_find(struct cache *cache, const void *key)
{
    if (cache->table.count == 0)
        return NULL;
    TABLE_EACH_MATCH (node, &cache->table, hash_bytes(key, cache->key_size, cache->seed)) {
        struct cached *cached = CONTAINER_OF(node, struct cached, node);
        if (memcmp(cached->entry, key, cache->key_size) == 0) {
            list_remove(&cached->link);
            list_append(&cache->by_use, &cached->link);
            return cached->entry;
        }
    }
    return NULL;
}

static void forget_oldest(struct cache *cache)
{
    struct cached *oldest = CONTAINER_OF(cache->by_use.next, struct cached, link);
    list_remove(&oldest->link);
    table_remove(&cache->table, &oldest->node);
    if (cache->release != NULL)
        cache->release(oldest->entry);
    explicit_bzero(oldest->entry, cache->entry_size);
    free(oldest);
}

void *cache_obtain(struct cache *cache, const void *key)
{
    void *entry = cache_find(cache, key);
    if (entry != NULL)
        return entry;
    if (cache->table.count == CACHE_MAX_ENTRIES)
        forget_oldest(cache);
    struct cached *cached = memory_zeroed(sizeof *cached + cache->entry_size);
    memcpy(cached->entry, key, cache->key_size);
    table_insert(&cache->table, &cached->node, hash_bytes(key, cache->key_size, cache->seed));
    list_append(&cache->by_use, &cached->link);
    return cached->entry;
}
