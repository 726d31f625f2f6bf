/* A table of limited size, which forgets what was used least lately. */
#pragma once
#include "base/list.h"
#include "base/table.h"

/* Entries begin with their key, which is compared as bytes. They are wiped when forgotten. */
struct cache {
    struct table table;
    struct link by_use;
    uint64_t seed;
    size_t key_size;
    size_t entry_size;
    void (*release)(void *entry); /* may be NULL */
};

void cache_init(struct cache *cache, size_t key_size, size_t entry_size, void (*release)(void *entry));

/* An entry is valid until the next cache_obtain(). */
void *cache_find(struct cache *cache, const void *key);

/* Find an entry, or add one that is zero after its key. */
__attribute__((returns_nonnull)) void *cache_obtain(struct cache *cache, const void *key);
