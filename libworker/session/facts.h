/* Turns the catalog's rows about one name into what its objects may do. */
#pragma once
#include "session/catalog_queries.h"
#include "state/catalog.h"

/* Zeroed, it is empty. */
struct facts {
    struct sql_findings findings;
    struct buffer literals;
    struct buffer sequences;
};

/* `dialect` is that of the server's own encoding. */
void facts_take_row(struct facts *facts, enum fact_kind kind, struct bytes text, unsigned dialect);

struct catalog_facts facts_view(const struct facts *facts);
void facts_release(struct facts *facts);
