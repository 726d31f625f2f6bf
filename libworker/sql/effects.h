/* What a statement may do to its session, as the lexer sees it. */
#pragma once
#include "protocol/reader.h"
#include "sql/scan.h"

/* A view of struct sql_findings. */
struct effects {
    uint64_t bits;
    struct bytes names;
    struct bytes mentions;
    size_t leading_size;
};

struct finding {
    unsigned kind; /* enum sql_name_kind; of a mention, a set of enum sql_use */
    const char *name;
    struct reader rest;
};

static inline bool finding_next(struct finding *cursor)
{
    if (cursor->rest.left == 0)
        return false;
    cursor->kind = read_u8(&cursor->rest);
    cursor->name = read_text(&cursor->rest);
    return !cursor->rest.failed;
}

#define FINDINGS_EACH(cursor, list)                                                                          \
    for (struct finding cursor = {.rest = reader_of(list)}; finding_next(&(cursor));)

static inline struct effects effects_of(const struct sql_findings *findings)
{
    return (struct effects){findings->effects, buffer_bytes(&findings->names),
                            buffer_bytes(&findings->mentions), findings->leading_size};
}

/* Whether the text itself does nothing to the session. What it mentions may. */
static inline bool effects_are_plain(struct effects effects)
{
    return (effects.bits & ~SQL_DESCRIPTIVE) == 0 && effects.names.size == 0;
}

static inline bool effects_name(struct effects effects, enum sql_name_kind kind)
{
    FINDINGS_EACH (each, effects.names) {
        if (each.kind == kind)
            return true;
    }
    return false;
}

/* The caller releases the result. */
static inline struct sql_findings effects_scan(struct bytes sql, enum sql_language language, unsigned dialect)
{
    struct sql_scanner scanner;
    sql_scan_begin(&scanner, language, dialect);
    sql_scan_feed(&scanner, sql);
    sql_scan_end(&scanner);
    return scanner.findings;
}
