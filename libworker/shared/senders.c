#include "shared/senders.h"

uint32_t senders_find(struct board *board, uint64_t backend_id, uint32_t server_pid)
{
    for (uint32_t slot = HERD_KEEPER_SLOT + 1; slot < board_slots_used(board); slot++) {
        uint32_t count = 0;
        const struct herd_server_entry *servers = board_servers(board, slot, &count);
        for (const struct herd_server_entry *server = servers; server < servers + count; server++) {
            if (server->pid != server_pid || server->state == HERD_SERVER_FREE)
                continue;
            uint32_t pool_count = 0;
            const struct herd_pool_entry *pools = board_pools(board, slot, &pool_count);
            uint32_t pool = server->pool;
            uint32_t client_pid = server->client_pid;
            if (pool < pool_count && pools[pool].key.backend_id == backend_id && client_pid != 0)
                return client_pid;
        }
    }
    return server_pid;
}
