/* Who has sent a notification. PostgreSQL names a server process, and clients know each other by other ids.
 */
#pragma once
#include "shared/board.h"

/* The id of the client that last had this server process, or `server_pid` if it is not the pooler's. */
uint32_t senders_find(struct board *board, uint64_t backend_id, uint32_t server_pid);
