/* Which statement each of a client's names stands for: those of portals, or of statements that only the
 * server keeps. Zeroed, it is empty. */
#pragma once
#include "activity/rows.h"

struct named {
    struct row *row; /* held, or NULL */
    bool has_run;    /* of a portal */
};

struct names {
    struct named unnamed;
    struct name_table *table;
};

/* NULL if the name is unknown. */
struct named *names_find(struct names *names, const char *name);

/* Holds `row`; NULL forgets the name. Past a few thousand, the oldest is forgotten. */
void names_assign(struct names *names, struct rows *rows, const char *name, struct row *row);

void names_release(struct names *names, struct rows *rows);
