/* A small SQL lexer that notices what may change a session's state. It takes text in pieces of any size,
 * in constant memory. */
#pragma once
#include "sql/level.h"

struct sql_scanner {
    struct sql_findings findings; /* the caller releases them */
    /* The rest is private. It holds no pointer into itself, so a scanner can be moved between feeds. */
    bool strings_run;
    struct sql_level levels[SQL_LEVELS];
};

/* `dialect` is a set of enum sql_dialect. */
void sql_scan_begin(struct sql_scanner *scanner, enum sql_language language, unsigned dialect);
void sql_scan_feed(struct sql_scanner *scanner, struct bytes text);

/* The text has ended: `findings` is complete. */
void sql_scan_end(struct sql_scanner *scanner);
