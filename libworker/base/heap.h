/* An intrusive heap, least key first. A zeroed heap is empty, and a zeroed node is in none. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct heap_node {
    uint64_t key;
    uint32_t position; /* from 1 */
};

struct heap {
    struct heap_node **nodes; /* by position */
    uint32_t count;
    uint32_t capacity;
};

/* Add a node, or move one that is there. */
void heap_put(struct heap *heap, struct heap_node *node, uint64_t key);

/* Does nothing to a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);

void heap_release(struct heap *heap);

static inline struct heap_node *heap_first(const struct heap *heap)
{
    return heap->count > 0 ? heap->nodes[1] : NULL;
}
