/* Recognises a lookup: a read of one table by the values of some columns, with no call, cast or string.
 *
 *   SELECT item [AS name], ... FROM [schema.]table [[AS] name] WHERE condition AND ...
 *       [ORDER BY column [ASC | DESC], ...] [LIMIT digits | $n] [;]
 *
 * An item is a column, `*` or digits. A condition is `column = $n` or `column IS [NOT] NULL`, and conditions
 * may be in parentheses. Parameters are numbered in order. The text need not be valid: the server decides. */
#pragma once
#include "base/buffer.h"
#include "base/memory.h"

enum {
    SQL_LOOKUP_MAX_BYTES = 8192,
    SQL_LOOKUP_NAME_MAX = 63 /* a longer one is cut, with a notice */
};

enum sql_column_role {
    SQL_COLUMN_NAMED = 'n',
    SQL_COLUMN_TESTED = 't',  /* for NULL */
    SQL_COLUMN_COMPARED = '=' /* with the next parameter */
};

struct sql_lookup {
    char table[2 * (SQL_LOOKUP_NAME_MAX + sizeof "\"\"")]; /* quoted, and safe to put in a string */
    uint32_t table_position;                               /* in the text, from 1 */
    uint16_t parameters;
    bool limit_is_parameter; /* the last */
    struct buffer columns;   /* each a byte of enum sql_column_role and a terminated name */
};

/* The caller releases `columns`, whatever the result. */
MUST_CHECK bool sql_lookup_read(struct sql_lookup *lookup, struct bytes sql, unsigned dialect);
