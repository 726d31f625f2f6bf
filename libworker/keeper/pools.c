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

struct pool_annex {
    struct herd_pool_entry *entry;
    struct link memos; /* the last to be used comes first */
    uint32_t memo_count;
};

static struct pool_annex *annex_of(struct account *account)
{
    if (account->attachment == NULL) {
        struct pool_annex *annex = memory_zeroed(sizeof *annex);
        list_init(&annex->memos);
        account->attachment = annex;
    }
    return account->attachment;
}

static void drop_memo(struct pool_annex *annex, struct link *link)
{
    list_remove(link);
    free(CONTAINER_OF(link, struct memo, link));
    annex->memo_count--;
}

static void drop_memos(struct pool_annex *annex)
{
    LIST_EACH (link, &annex->memos) {
        drop_memo(annex, link);
    }
}

static struct memo *find_memo(struct pool_annex *annex, uint64_t subject)
{
    LIST_EACH (link, &annex->memos) {
        struct memo *memo = CONTAINER_OF(link, struct memo, link);
        if (memo->subject == subject)
            return memo;
    }
    return NULL;
}

struct herd_pool_entry *pool_board_entry(struct keeper *keeper, struct account *account)
{
    struct pool_annex *annex = annex_of(account);
    if (annex->entry == NULL)
        annex->entry = board_take_pool(keeper->process.board, &account->key);
    return annex->entry;
}

void pool_settled(struct keeper *keeper, struct account *account)
{
    struct pool_annex *annex = annex_of(account);
    /* Its database may be dropped now, and a client must not be let in as if it were there. */
    if (account_connections(account) == 0)
        drop_memos(annex);
    if (annex->entry == NULL)
        return;
    annex->entry->idle_servers = account->in_state[LEASE_STOCKED];
    annex->entry->servers = account->in_state[LEASE_STOCKED] + account->in_state[LEASE_CLOSING];
    if (account->total == 0) {
        board_free_pool(keeper->process.board, annex->entry);
        annex->entry = NULL;
    }
}

void pool_freed(struct keeper *keeper, struct account *account)
{
    pool_settled(keeper, account);
    free(account->attachment);
}

void pool_remember(struct account *account, uint64_t subject, struct bytes response)
{
    struct pool_annex *annex = annex_of(account);
    if (response.size == 0) {
        drop_memos(annex);
        return;
    }
    struct memo *memo = find_memo(annex, subject);
    if (memo != NULL)
        drop_memo(annex, &memo->link);
    else if (annex->memo_count == MEMOS_MAX)
        drop_memo(annex, annex->memos.previous);
    if (response.size > MEMO_MAX_BYTES || account_connections(account) == 0)
        return;

    memo = memory_zeroed(sizeof *memo + response.size);
    memo->subject = subject;
    memo->size = response.size;
    memcpy(memo->response, response.data, response.size);
    list_prepend(&annex->memos, &memo->link);
    annex->memo_count++;
}

struct bytes pool_recollect(struct account *account, uint64_t subject)
{
    struct pool_annex *annex = annex_of(account);
    struct memo *memo = find_memo(annex, subject);
    if (memo == NULL)
        return (struct bytes){0};
    list_remove(&memo->link);
    list_prepend(&annex->memos, &memo->link);
    return (struct bytes){memo->response, memo->size};
}
