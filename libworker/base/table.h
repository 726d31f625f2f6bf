/* An intrusive hash table. It knows hashes only: callers walk the nodes of a hash and compare keys.
 * A zeroed table is empty. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct table_node {
    struct table_node *next;
    uint64_t hash;
};

struct table {
    struct table_node **buckets;
    uint32_t bucket_count;
    uint32_t count;
};

/* Quick, and the same in every process and release. Not for telling contents apart without comparing them. */
uint64_t hash_bytes(const void *data, size_t size, uint64_t seed);

void table_insert(struct table *table, struct table_node *node, uint64_t hash);
void table_remove(struct table *table, struct table_node *node);
struct table_node *table_find(const struct table *table, uint64_t hash);
struct table_node *table_find_next(const struct table_node *node);

/* Walk all nodes: pass NULL for the first. Take the next one before removing a node. */
struct table_node *table_walk(const struct table *table, const struct table_node *node);

/* Free the buckets; the nodes are their owners'. */
void table_release(struct table *table);

#define TABLE_EACH_MATCH(node, table, hash)                                                                  \
    for (struct table_node *node = table_find(table, hash); node != NULL; node = table_find_next(node))
