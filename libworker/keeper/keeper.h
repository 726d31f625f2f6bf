/* The keeper process. README.md describes the lease protocol. */
#pragma once

/* Serve until the supervisor and the last worker are gone. SIGTERM must be blocked. Returns the exit status.
 */
int keeper_main(int supervisor_fd, int board_fd);
