#include "base/heap.h"

#include <stdlib.h>

#include "base/memory.h"

static void swap(struct heap *heap, struct heap_node *one, struct heap_node *other)
{
    uint32_t position = one->position;
    one->position = other->position;
    other->position = position;
    heap->nodes[one->position] = one;
    heap->nodes[other->position] = other;
}

static struct heap_node *lesser_child(const struct heap *heap, const struct heap_node *node)
{
    size_t left = (size_t)node->position * 2;
    if (left > heap->count)
        return NULL;
    return heap
        ->nodes[left < heap->count && heap->nodes[left + 1]->key < heap->nodes[left]->key ? left + 1 : left];
}

static void restore_order(struct heap *heap, struct heap_node *node)
{
    while (node->position > 1 && heap->nodes[node->position / 2]->key > node->key)
        swap(heap, node, heap->nodes[node->position / 2]);
    for (struct heap_node *child = lesser_child(heap, node); child != NULL && child->key < node->key;
         child = lesser_child(heap, node))
        swap(heap, node, child);
}

void heap_put(struct heap *heap, struct heap_node *node, uint64_t key)
{
    if (node->position == 0) {
        node->position = ++heap->count;
        if (heap->count >= heap->capacity) {
            heap->capacity = heap->count * 2 + 2;
            heap->nodes = (struct heap_node **)memory_resize((void *)heap->nodes,
                                                             heap->capacity * sizeof(struct heap_node *));
        }
        heap->nodes[node->position] = node;
    }
    node->key = key;
    restore_order(heap, node);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (node->position == 0)
        return;
    struct heap_node *last = heap->nodes[heap->count--];
    swap(heap, node, last);
    node->position = 0;
    if (last != node)
        restore_order(heap, last);
}

void heap_release(struct heap *heap)
{
    free((void *)heap->nodes);
    *heap = (struct heap){0};
}
