#include "state/statement_cache.h"

#include <stdlib.h>

#include "protocol/writer.h"

struct statement_name statement_name_of(struct statement_key key)
{
    struct statement_name name = {STATEMENT_NAME_PREFIX};
    char *digit = name.text + strlen(STATEMENT_NAME_PREFIX);
    for (size_t word = 0; word < COUNT_OF(key.words); word++) {
        for (int shift = 60; shift >= 0; shift -= 4)
            *digit++ = "0123456789abcdef"[key.words[word] >> shift & 15];
    }
    return name;
}

void statement_cache_init(struct statement_cache *cache)
{
    cache->table = (struct table){0};
    list_init(&cache->by_use);
}

void statement_cache_clear(struct statement_cache *cache)
{
    LIST_EACH (link, &cache->by_use)
        free(CONTAINER_OF(link, struct cached_statement, link));
    table_release(&cache->table);
    statement_cache_init(cache);
}

void statement_cache_distrust(struct statement_cache *cache)
{
    LIST_EACH (link, &cache->by_use)
        CONTAINER_OF(link, struct cached_statement, link)->shape = SHAPE_UNKNOWN;
}

static uint64_t hash_of(struct statement_key key)
{
    return key.words[0] ^ key.words[1];
}

struct cached_statement *statement_cache_find(struct statement_cache *cache, struct statement_key key)
{
    TABLE_EACH_MATCH (node, &cache->table, hash_of(key)) {
        struct cached_statement *cached = CONTAINER_OF(node, struct cached_statement, node);
        if (statement_keys_equal(cached->key, key)) {
            list_remove(&cached->link);
            list_append(&cache->by_use, &cached->link);
            return cached;
        }
    }
    return NULL;
}

struct cached_statement *statement_cache_find_or_add(struct statement_cache *cache, struct statement_key key)
{
    struct cached_statement *cached = statement_cache_find(cache, key);
    if (cached != NULL)
        return cached;
    cached = memory_zeroed(sizeof *cached);
    cached->key = key;
    cached->name = statement_name_of(key);
    table_insert(&cache->table, &cached->node, hash_of(key));
    list_append(&cache->by_use, &cached->link);
    return cached;
}

struct statement_key statement_cache_evict(struct statement_cache *cache)
{
    struct cached_statement *coldest = CONTAINER_OF(cache->by_use.next, struct cached_statement, link);
    struct statement_key key = coldest->key;
    table_remove(&cache->table, &coldest->node);
    list_remove(&coldest->link);
    free(coldest);
    return key;
}

void statement_cache_write(const struct statement_cache *cache, struct buffer *out)
{
    write_u32(out, cache->table.count);
    LIST_EACH (link, &cache->by_use) {
        const struct cached_statement *cached = CONTAINER_OF(link, struct cached_statement, link);
        write_u64(out, cached->key.words[0]);
        write_u64(out, cached->key.words[1]);
        write_u64(out, cached->shape);
        write_u64(out, cached->parsed_ns);
    }
}

void statement_cache_read(struct statement_cache *cache, struct reader *reader)
{
    for (uint32_t count = read_u32(reader); count > 0 && !reader->failed; count--) {
        struct statement_key key;
        key.words[0] = read_u64(reader);
        key.words[1] = read_u64(reader);
        struct cached_statement *cached = statement_cache_find_or_add(cache, key);
        cached->shape = read_u64(reader);
        cached->parsed_ns = read_u64(reader);
    }
}
