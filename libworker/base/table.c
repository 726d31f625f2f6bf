#include "base/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static uint64_t stir(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ (state >> 29);
}

uint64_t hash_bytes(const void *data, size_t size, uint64_t seed)
{
    const uint8_t *next = data;
    uint64_t state = stir(seed, size);
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        state = stir(state, word);
    }
    word = 0;
    for (size_t i = 0; i < size; i++)
        word = word << 8 | next[i];
    return stir(stir(state, word), 0);
}

static size_t bucket_of(const struct table *table, uint64_t hash)
{
    return hash & (table->bucket_count - 1);
}

static void link_node(struct table *table, struct table_node *node)
{
    struct table_node **bucket = &table->buckets[bucket_of(table, node->hash)];
    node->next = *bucket;
    *bucket = node;
}

static void grow(struct table *table)
{
    struct table old = *table;
    table->bucket_count = old.bucket_count == 0 ? 4 : old.bucket_count * 2;
    table->buckets = (struct table_node **)memory_zeroed(table->bucket_count * sizeof(struct table_node *));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct table_node *node = old.buckets[i], *next = NULL; node != NULL; node = next) {
            next = node->next;
            link_node(table, node);
        }
    }
    table_release(&old);
}

void table_insert(struct table *table, struct table_node *node, uint64_t hash)
{
    if (table->count >= table->bucket_count)
        grow(table);
    node->hash = hash;
    link_node(table, node);
    table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
    struct table_node **place = &table->buckets[bucket_of(table, node->hash)];
    while (*place != node)
        place = &(*place)->next;
    *place = node->next;
    table->count--;
}

static struct table_node *first_match(struct table_node *node, uint64_t hash)
{
    while (node != NULL && node->hash != hash)
        node = node->next;
    return node;
}

struct table_node *table_find(const struct table *table, uint64_t hash)
{
    return table->count == 0 ? NULL : first_match(table->buckets[bucket_of(table, hash)], hash);
}

struct table_node *table_find_next(const struct table_node *node)
{
    return first_match(node->next, node->hash);
}

struct table_node *table_walk(const struct table *table, const struct table_node *node)
{
    if (node != NULL && node->next != NULL)
        return node->next;
    for (size_t i = node == NULL ? 0 : bucket_of(table, node->hash) + 1; i < table->bucket_count; i++) {
        if (table->buckets[i] != NULL)
            return table->buckets[i];
    }
    return NULL;
}

void table_release(struct table *table)
{
    free((void *)table->buckets);
    *table = (struct table){0};
}
