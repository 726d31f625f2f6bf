/* What the keeper keeps for a pool beside its account: an entry on the board, and responses. */
#pragma once
#include "keeper/state.h"

/* NULL if the keeper's slot has no room for it. */
struct herd_pool_entry *pool_board_entry(struct keeper *keeper, struct account *account);

/* Bring the board up to date, and forget the responses of a pool without connections. */
void pool_settled(struct keeper *keeper, struct account *account);
void pool_freed(struct keeper *keeper, struct account *account);

/* An empty start-up response drops all of the pool's. */
void pool_remember(struct account *account, uint64_t subject, struct bytes response);

/* Empty if there is none. Valid until the next call of any of these. */
struct bytes pool_find_memo(struct account *account, uint64_t subject);
