/* The SQL that reads the catalog. It takes no lock on any table of the user's, and runs with pg_catalog as
 * its search path. Each query is given an array of names, and the first cell of each row is a position in
 * that. */
#pragma once
#include "pipeline/internal.h"

/* The second cell of a row of facts, which says what the third is. */
enum fact_kind {
    FACT_SQL = 's', /* a function's body */
    FACT_PLPGSQL = 'p',
    FACT_OTHER_LANGUAGE = 'x', /* the body of one that is volatile */
    FACT_LIBRARY = 'l',        /* of a C function that is volatile */
    FACT_SETTING = 'g',        /* an entry of a function's SET clause */
    FACT_TREE = 't',
    FACT_BUILTIN = 'b',      /* the name of one that a tree calls */
    FACT_UNREPLICATED = 'u', /* a relation whose rows a standby lacks, or has others of */
    FACT_CALLS = 'c',        /* this and the next four: a name */
    FACT_READS = 'r',
    FACT_INSERTS = 'i',
    FACT_MODIFIES = 'm',
    FACT_WRITES = 'w',   /* in either way */
    FACT_SEQUENCE = 'q', /* an object id in decimal, and a + if it is cached */
    FACT_IDENTITY = 'a'  /* likewise, of one that is advanced without a call */
};

struct catalog_queries {
    unsigned use;
    /* Its rows change whenever those of `facts` may have. It runs often, so it only follows indexes. */
    const struct internal_query *versions;
    const struct internal_query *facts;
};

enum {
    CATALOG_USES = 6
};

extern const struct catalog_queries CATALOG_QUERIES[CATALOG_USES];

/* Which relations the names stand for. */
extern const struct internal_query CATALOG_RELATION_NAMES;
