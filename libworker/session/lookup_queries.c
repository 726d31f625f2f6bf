#include "session/lookup_queries.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/writer.h"
#include "session/session.h"

enum {
    INT8_OID = 20,
    INT2_OID = 21,
    INT4_OID = 23,
    UNKNOWN_OID = 705
};

// clang-format off: it would break the SQL in the middle of its clauses

/* It runs under the client's search_path. Its error keeps a statement from running where that could have side
 * effects, or be slow. A mere new analysis, as after each ANALYZE, must not fill the server's log. */
static const char *const GUARD[] = {
    "SELECT 'now'::pg_catalog.timestamptz, CASE WHEN $1::pg_catalog.oid IS NULL"
    " OR $1 OPERATOR(pg_catalog.=) pg_catalog.to_regclass('", /* the table */ "')::pg_catalog.oid"
    " AND NOT pg_catalog.row_security_active($1)"
    " AND pg_catalog.pg_relation_filenode($2::pg_catalog.regclass) IS NOT NULL"
    " THEN '", /* the table */ "'::pg_catalog.regclass"
    " ELSE pg_catalog.current_setting('pgherd: the table has changed, so its lookup is parsed anew')"
    "::pg_catalog.regclass END"};

const struct internal_query LOOKUP_PROOF = {
    QUERY_LOOKUP_PROOF,
    "WITH claim AS (SELECT left(item, 1) AS role, substr(item, 2, 10)::oid AS id, substr(item, 12)::name AS name"
    "  FROM unnest((SELECT $1::text[])) AS item),"

    /* A plain table, too large for a sequential scan: such a plan would be kept while the table grew. The
     * planner takes one that was never analysed for ten pages. */
    " t AS (SELECT oid FROM pg_class WHERE oid = (SELECT id FROM claim WHERE role = 'T') AND oid >= 16384"
    "  AND relkind IN ('r', 'm') AND relpersistence <> 't' AND NOT relhassubclass AND NOT relrowsecurity"
    "  AND current_setting('enable_indexscan')::bool"
    "  AND CASE WHEN reltuples < 0 THEN 10 ELSE relpages END * current_setting('seq_page_cost')::float8"
    "   >= 2.5 * current_setting('random_page_cost')::float8),"

    /* A built-in operator that matches exactly is chosen whatever casts there are. varchar has text's. */
    " c AS (SELECT role, attnum, attcollation, (SELECT oid FROM pg_operator WHERE oprname = '=' AND oid < 16384"
    "   AND oprleft = CASE atttypid WHEN 1043 THEN 25::oid ELSE atttypid END"
    "   AND oprright = CASE given WHEN 1043 THEN 25::oid ELSE given END"
    "   AND NOT EXISTS (SELECT FROM pg_operator AS own WHERE own.oprname = '=' AND own.oid >= 16384"
    "    AND ARRAY[own.oprleft, own.oprright] && ARRAY[atttypid, given, pg_operator.oprleft, pg_operator.oprright])"
    "   AND role = '=') AS operator"
    "  FROM claim LEFT JOIN LATERAL (SELECT *, coalesce(nullif(id, 0), atttypid) AS given FROM pg_attribute"
    "   WHERE attrelid = (TABLE t) AND attname = name AND attnum > 0 OFFSET 0) AS a ON true WHERE role <> 'T'),"

    " i AS (SELECT *, (indkey::int2[])[0:indnkeyatts - 1] AS columns FROM pg_index WHERE indrelid = (TABLE t)),"
    " keys AS (SELECT * FROM i WHERE indisunique AND indimmediate AND indisvalid AND indpred IS NULL"
    "  AND NOT EXISTS (SELECT FROM generate_series(0, indnkeyatts - 1) AS n WHERE NOT EXISTS (SELECT FROM c"
    "   WHERE attnum = indkey[n] AND attcollation = indcollation[n] AND EXISTS (SELECT FROM pg_amop"
    "    WHERE amopopr = operator AND amopfamily = (SELECT opcfamily FROM pg_opclass WHERE oid = indclass[n])"
    "    OFFSET 0)))),"
    " filtered AS (SELECT array_agg(attnum) AS numbers, bool_or(role = 't') AS has_test FROM c WHERE role <> 'n')"

    " SELECT now(), indexrelid FROM keys AS k, filtered"
    " WHERE NOT EXISTS (SELECT FROM c WHERE attnum IS NULL OR role = '=' AND operator IS NULL)"

    /* No other index may look as good to a generic plan, and be worse for some values. */
    " AND NOT EXISTS (SELECT FROM i WHERE (i.columns && numbers OR i.indpred IS NOT NULL AND has_test)"
    "  AND NOT EXISTS (SELECT FROM keys WHERE keys.columns <@"
    "   CASE WHEN i.columns[1] = ANY (numbers) OR i.indpred IS NOT NULL THEN i.columns[1:keys.indnkeyatts]"
    "   ELSE i.columns END)) LIMIT 1"};

// clang-format on

void lookup_write_guard(struct buffer *sql, const struct sql_lookup *lookup)
{
    for (size_t i = 0; i < COUNT_OF(GUARD); i++) {
        write_bytes(sql, bytes_of_text(i > 0 ? lookup->table : ""));
        write_bytes(sql, bytes_of_text(GUARD[i]));
    }
}

static void add_item(struct buffer *argument, unsigned role, uint32_t id, const char *name)
{
    char item[sizeof "=4294967295" + SQL_LOOKUP_NAME_MAX];
    (void)snprintf(item, sizeof item, "%c%10" PRIu32 "%s", (char)role, id, name);
    internal_array_add(argument, item);
}

/* 0 if the server is to infer it. */
static uint32_t next_type(struct reader *types)
{
    uint32_t type = types->left > 0 ? read_u32(types) : 0;
    return type == UNKNOWN_OID ? 0 : type;
}

bool lookup_write_claim(struct buffer *argument, const struct sql_lookup *lookup, uint32_t table,
                        struct bytes types)
{
    struct reader given = reader_of(types);
    read_u16(&given);
    add_item(argument, 'T', table, "");
    FINDINGS_EACH (column, buffer_bytes(&lookup->columns))
        add_item(argument, column.kind, column.kind == SQL_COLUMN_COMPARED ? next_type(&given) : 0,
                 column.name);
    /* A cast that can fail would do so at another moment under a generic plan. */
    uint32_t limit = lookup->limit_is_parameter ? next_type(&given) : 0;
    return reader_finished(&given) &&
           (limit == 0 || limit == INT2_OID || limit == INT4_OID || limit == INT8_OID);
}
