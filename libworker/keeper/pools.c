#include "keeper/pools.h"

#include <stdlib.h>

enum {
    MEMOS_MAX = 32,
    MEMO_MAX_BYTES = 16384
};

struct memo {
    struct link link;
    uint64_t subject;
    size_t size;
    uint8_t response[];
};

struct pool_extras {
    struct herd_pool_entry *entry;
    struct link memos; /* the last to be used comes first */
    uint32_t memo_count;
};

static struct pool_extras *extras_of(struct account *account)
{
    if (account->attachment == NULL) {
        struct pool_extras *extras = memory_zeroed(sizeof *extras);
        list_init(&extras->memos);
        account->attachment = extras;
    }
    return account->attachment;
}

static void drop_memo(struct pool_extras *extras, struct link *link)
{
    list_remove(link);
    free(CONTAINER_OF(link, struct memo, link));
    extras->memo_count--;
}

static void drop_memos(struct pool_extras *extras)
{
    LIST_EACH (link, &extras->memos) {
        drop_memo(extras, link);
    }
}

static struct memo *find_memo(struct pool_extras *extras, uint64_t subject)
{
    LIST_EACH (link, &extras->memos) {
        struct memo *memo = CONTAINER_OF(link, struct memo, link);
        if (memo->subject == subject)
            return memo;
    }
    return NULL;
}

struct herd_pool_entry *pool_board_entry(struct keeper *keeper, struct account *account)
{
    struct pool_extras *extras = extras_of(account);
    if (extras->entry == NULL)
        extras->entry = board_take_pool(keeper->process.board, &account->key);
    return extras->entry;
}

void pool_settled(struct keeper *keeper, struct account *account)
{
    struct pool_extras *extras = extras_of(account);
    /* Its database may be dropped now, and a client must not be let in as if it were there. */
    if (account_connections(account) == 0)
        drop_memos(extras);
    if (extras->entry == NULL)
        return;
    extras->entry->idle_servers = account->in_state[LEASE_STOCKED];
    extras->entry->servers = account->in_state[LEASE_STOCKED] + account->in_state[LEASE_CLOSING];
    if (account->total == 0) {
        board_free_pool(keeper->process.board, extras->entry);
        extras->entry = NULL;
    }
}

void pool_freed(struct keeper *keeper, struct account *account)
{
    pool_settled(keeper, account);
    free(account->attachment);
}

void pool_remember(struct account *account, uint64_t subject, struct bytes response)
{
    struct pool_extras *extras = extras_of(account);
    if (response.size == 0) {
        drop_memos(extras);
        return;
    }
    struct memo *memo = find_memo(extras, subject);
    if (memo != NULL)
        drop_memo(extras, &memo->link);
    else if (extras->memo_count == MEMOS_MAX)
        drop_memo(extras, extras->memos.previous);
    if (response.size > MEMO_MAX_BYTES || account_connections(account) == 0)
        return;

    memo = memory_zeroed(sizeof *memo + response.size);
    memo->subject = subject;
    memo->size = response.size;
    memcpy(memo->response, response.data, response.size);
    list_prepend(&extras->memos, &memo->link);
    extras->memo_count++;
}

struct bytes pool_find_memo(struct account *account, uint64_t subject)
{
    struct pool_extras *extras = extras_of(account);
    struct memo *memo = find_memo(extras, subject);
    if (memo == NULL)
        return (struct bytes){0};
    list_remove(&memo->link);
    list_prepend(&extras->memos, &memo->link);
    return (struct bytes){memo->response, memo->size};
}
