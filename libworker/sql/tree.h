/* Reads a parse tree as the catalog stores it, for the calls of PostgreSQL's own functions. Asking the server
 * to turn it into SQL would take a lock on its table. */
#pragma once
#include "sql/findings.h"

/* Adds to `findings`; and to `constants` the bytes of the tree's constants, if it reads or makes settings. */
void sql_scan_tree(struct bytes tree, unsigned dialect, struct sql_findings *findings,
                   struct buffer *constants);
