/* What a statement may do to its session, as the lexer sees it. */
#pragma once
#include "wire/reader.h"
#include "wire/sql_scan.h"

/* A view of struct sql_findings. */
struct effects {
    uint32_t bits;
    struct bytes names;
};

struct finding {
    enum sql_name_kind kind;
    const char *name;
    struct reader rest;
};

static inline bool finding_next(struct finding *cursor)
{
    cursor->kind = read_u8(&cursor->rest);
    cursor->name = read_text(&cursor->rest);
    return !cursor->rest.failed;
}

#define FINDINGS_EACH(cursor, effects)                                                                       \
    for (struct finding cursor = {.rest = reader_of((effects).names)}; finding_next(&(cursor));)

static inline struct effects effects_of(const struct sql_findings *findings)
{
    return (struct effects){findings->effects, buffer_bytes(&findings->names)};
}

static inline bool effects_are_plain(struct effects effects)
{
    return (effects.bits & ~(uint32_t)(SQL_NOT_ASCII | SQL_NOT_PLANNABLE)) == 0 && effects.names.size == 0;
}

/* The caller releases the names. */
static inline struct sql_findings effects_scan(struct bytes sql, unsigned dialect)
{
    struct sql_scanner scanner;
    sql_scan_begin(&scanner, dialect);
    sql_scan_feed(&scanner, sql);
    sql_scan_end(&scanner);
    return scanner.findings;
}
