#include "session/catalog_queries.h"

#include "session/session.h"

// clang-format off: it would break the SQL in the middle of its clauses

/* The subselect hides the array's size, so that the server settles on one plan. */
#define NAMES "unnest((SELECT $1::text[]::name[])) WITH ORDINALITY AS wanted (name, place)"

/* OFFSET 0 keeps a subquery a loop over an index, however small the catalog is now. */
#define RELATIONS(columns) \
    NAMES ", LATERAL (SELECT " columns " FROM pg_class" \
          " WHERE relname = name AND oid >= 16384 AND relpersistence <> 't' OFFSET 0) AS r"

/* Every rule, policy, trigger, default, constraint, index and child has such a row, which is written anew
 * when it is replaced. */
#define DEPENDENTS "SELECT xmin FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = r.oid"

static const struct internal_query FUNCTION_VERSIONS = {
    QUERY_CHECK,
    "SELECT place, p.* FROM " NAMES
    ", LATERAL (SELECT oid, xmin FROM pg_proc WHERE proname = name AND oid >= 16384 OFFSET 0) AS p"};

static const struct internal_query READ_VERSIONS = {
    QUERY_CHECK + 1,
    "SELECT place, r.oid, r.xmin, d.xmin FROM " RELATIONS("oid, xmin, relhasrules OR relrowsecurity AS has_code")
    " LEFT JOIN LATERAL (" DEPENDENTS " AND r.has_code OFFSET 0) AS d ON true"};

/* A write reaches a table's partitions and children too. */
#define FAMILIES \
    "WITH RECURSIVE t AS (SELECT place, r.* FROM " RELATIONS("oid, xmin AS version, relkind, relhassubclass") \
    " UNION ALL SELECT place, c.* FROM t," \
    "  LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid OFFSET 0) AS i," \
    "  LATERAL (SELECT oid, xmin, relkind, relhassubclass FROM pg_class WHERE oid = inhrelid OFFSET 0) AS c" \
    "  WHERE t.relhassubclass)"

static const struct internal_query WRITE_VERSIONS = {
    QUERY_CHECK + 2,
    FAMILIES " SELECT place, r.oid, r.version, d.xmin FROM t AS r"
    " LEFT JOIN LATERAL (" DEPENDENTS
    "  UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0"
    "  UNION ALL SELECT (SELECT xmin FROM pg_type WHERE oid = atttypid) FROM pg_attribute"
    "   WHERE attrelid = r.oid AND attnum > 0 AND atttypid >= 16384 OFFSET 0) AS d ON true"};

const struct internal_query CATALOG_RELATION_NAMES = {
    QUERY_RELATION_NAMES, "SELECT place, r.oid FROM " RELATIONS("oid")};

/* With ORDER BY, each takes its index even before there are statistics. A new cast or operator has the highest id. */
static const struct internal_query EXPRESSION_VERSIONS = {
    QUERY_CHECK + 3,
    "SELECT 1::int8, oid FROM ((SELECT oid FROM pg_cast WHERE oid >= 16384 ORDER BY oid DESC LIMIT 1)"
    " UNION ALL (SELECT oid FROM pg_operator WHERE oid >= 16384 ORDER BY oid DESC LIMIT 1)"
    " UNION ALL (SELECT oid FROM pg_constraint WHERE contypid >= 16384 ORDER BY contypid)) AS code"
    " WHERE $1::text[] IS NOT NULL"};

static const struct internal_query SCHEMA_VERSIONS = {
    QUERY_CHECK + 4, "SELECT 1::int8, oid, xmin FROM pg_event_trigger WHERE $1::text[] IS NOT NULL"};

#define SEQUENCE(oid) "concat(" oid ", (SELECT '+' FROM pg_sequence WHERE seqrelid = " oid " AND seqcache > 1))"

/* The facts of `code`, whose rows are: place, the class and id of an object, its parse trees, and what it
 * does to the relations that it names. */
#define FACTS_OF_CODE \
    " SELECT place, 't', tree FROM code WHERE tree LIKE '%:funcid %'" \
    " UNION SELECT place, 'c', proname::text FROM code" \
    "  JOIN pg_depend ON classid = class AND objid = object AND refclassid = 'pg_proc'::regclass" \
    "  JOIN pg_proc ON pg_proc.oid = refobjid" \
    " UNION SELECT place, CASE relkind WHEN 'S' THEN 'q' ELSE does END," \
    "  CASE relkind WHEN 'S' THEN " SEQUENCE("refobjid") " ELSE relname::text END FROM code" \
    "  JOIN pg_depend ON classid = class AND objid = object AND refclassid = 'pg_class'::regclass" \
    "  JOIN pg_class ON pg_class.oid = refobjid" \
    "  WHERE deptype = 'n' AND (relkind = 'S' OR does IS NOT NULL)"

/* No dependency on a built-in function is recorded. */
#define BUILTINS_OF_CODE \
    " UNION SELECT place, 'b', (SELECT proname::text FROM pg_proc WHERE oid = id[1]::oid) FROM code," \
    "  regexp_matches(tree, ':funcid ([0-9]{1,4}) ', 'g') AS id"

/* prosqlbody came with PostgreSQL 14. */
static const struct internal_query FUNCTION_FACTS = {
    QUERY_CHECK + 5,
    "WITH f AS (SELECT place, p.*, lanname, to_jsonb(p) ->> 'prosqlbody' AS body FROM " NAMES
    "  JOIN pg_proc AS p ON proname = name AND p.oid >= 16384 JOIN pg_language AS l ON l.oid = prolang),"
    " code AS (SELECT place, 'pg_proc'::regclass AS class, oid AS object, concat(proargdefaults, body) AS tree,"
    "  CASE WHEN body ~ ':commandType [2-5] ' THEN 'w' ELSE 'r' END AS does FROM f)"
    " SELECT place, CASE lanname WHEN 'sql' THEN 's' WHEN 'plpgsql' THEN 'p' WHEN 'c' THEN 'l' ELSE 'x' END,"
    "  CASE lanname WHEN 'c' THEN probin ELSE prosrc END FROM f"
    "  WHERE lanname IN ('sql', 'plpgsql') OR provolatile = 'v'"
    " UNION SELECT place, 'g', unnest(proconfig) FROM f UNION" FACTS_OF_CODE BUILTINS_OF_CODE};

#define READ_CODE(relations, does) \
    relations ", code (place, class, object, tree, does)" \
    " AS (SELECT place, 'pg_rewrite'::regclass, w.oid, ev_action::text, " does " FROM t" \
    "  JOIN pg_rewrite AS w ON ev_class = t.oid WHERE ev_type = '1' AND relkind = 'v'" \
    " UNION ALL SELECT place, 'pg_policy'::regclass, p.oid, concat(polqual, polwithcheck), 'r' FROM t" \
    "  JOIN pg_policy AS p ON polrelid = t.oid"

#define WRITE_CODE(does, defaults) \
    READ_CODE(FAMILIES, does) \
    " UNION ALL SELECT place, 'pg_rewrite'::regclass, w.oid, concat(ev_qual, ev_action), 'w' FROM t" \
    "  JOIN pg_rewrite AS w ON ev_class = t.oid WHERE ev_type <> '1'" \
    " UNION ALL SELECT place, 'pg_trigger'::regclass, g.oid, tgqual::text, NULL FROM t" \
    "  JOIN pg_trigger AS g ON tgrelid = t.oid" \
    " UNION ALL SELECT place, 'pg_constraint'::regclass, c.oid, conbin::text, NULL FROM t" \
    "  JOIN pg_constraint AS c ON conrelid = t.oid WHERE contype = 'c'" \
    " UNION ALL SELECT place, 'pg_class'::regclass, indexrelid, concat(indexprs, indpred), NULL FROM t" \
    "  JOIN pg_index ON indrelid = t.oid" \
    " UNION ALL SELECT place, 'pg_class'::regclass, t.oid, partexprs::text, NULL FROM t" \
    "  JOIN pg_partitioned_table ON partrelid = t.oid" \
    " UNION ALL SELECT place, 'pg_attrdef'::regclass, d.oid, adbin::text, NULL FROM t" \
    "  JOIN pg_attrdef AS d ON adrelid = t.oid JOIN pg_attribute ON attrelid = t.oid AND attnum = adnum" \
    "  WHERE " defaults

static const struct internal_query READ_FACTS = {
    QUERY_CHECK + 6,
    READ_CODE("WITH t AS (SELECT place, r.* FROM " RELATIONS("oid, relkind, relpersistence") ")", "'r'") ")"
    FACTS_OF_CODE BUILTINS_OF_CODE
    " UNION SELECT place, 'u', '' FROM t WHERE relpersistence = 'u' OR relkind IN ('S', 'f')"};

static const struct internal_query INSERT_FACTS = {
    QUERY_CHECK + 7,
    WRITE_CODE("'i'", "true")
    " UNION ALL SELECT place, 'pg_type'::regclass, y.oid, typdefaultbin::text, NULL FROM t"
    "  JOIN pg_attribute ON attrelid = t.oid JOIN pg_type AS y ON y.oid = atttypid"
    "  WHERE typdefaultbin IS NOT NULL)" FACTS_OF_CODE
    " UNION SELECT place, 'q', " SEQUENCE("t.oid") " FROM t WHERE relkind = 'S'"
    " UNION SELECT place, 'a', " SEQUENCE("objid") " FROM t"
    "  JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = t.oid"
    "   AND classid = 'pg_class'::regclass AND deptype = 'i' JOIN pg_sequence ON seqrelid = objid"};

static const struct internal_query MODIFY_FACTS = {
    QUERY_CHECK + 8,
    WRITE_CODE("'m'", "attgenerated <> ''") ")" FACTS_OF_CODE
    " UNION SELECT place, CASE WHEN 'd' IN (confdeltype, confupdtype) THEN 'w' ELSE 'm' END, c.relname::text"
    "  FROM t JOIN pg_constraint ON confrelid = t.oid JOIN pg_class AS c ON c.oid = conrelid"
    "  WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')"};

/* Extensions bring hundreds of operators, nearly all in C and immutable. */
static const struct internal_query EXPRESSION_FACTS = {
    QUERY_CHECK + 9,
    "WITH code AS (SELECT 1::int8 AS place, 'pg_constraint'::regclass AS class, oid AS object,"
    "  conbin::text AS tree, NULL::text AS does FROM pg_constraint WHERE contypid >= 16384)" FACTS_OF_CODE
    " UNION SELECT 1, 'c', proname::text FROM pg_proc AS p JOIN pg_language AS l ON l.oid = prolang"
    "  WHERE p.oid IN (SELECT castfunc FROM pg_cast WHERE oid >= 16384"
    "   UNION ALL SELECT oprcode FROM pg_operator WHERE oid >= 16384)"
    "  AND (provolatile = 'v' OR lanname IN ('sql', 'plpgsql') AND NOT (provolatile = 'i' AND EXISTS (SELECT"
    "   FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')))"
    "  AND $1::text[] IS NOT NULL"};

static const struct internal_query SCHEMA_FACTS = {
    QUERY_CHECK + 10, "SELECT 1::int8, 'c'::text, proname::text FROM pg_event_trigger"
                      " JOIN pg_proc ON pg_proc.oid = evtfoid WHERE $1::text[] IS NOT NULL"};

// clang-format on

const struct catalog_queries CATALOG_QUERIES[CATALOG_USES] = {
    {SQL_USE_CALL, &FUNCTION_VERSIONS, &FUNCTION_FACTS},
    {SQL_USE_READ, &READ_VERSIONS, &READ_FACTS},
    {SQL_USE_INSERT, &WRITE_VERSIONS, &INSERT_FACTS},
    {SQL_USE_MODIFY, &WRITE_VERSIONS, &MODIFY_FACTS},
    {CATALOG_USE_EXPRESSIONS, &EXPRESSION_VERSIONS, &EXPRESSION_FACTS},
    {CATALOG_USE_SCHEMA, &SCHEMA_VERSIONS, &SCHEMA_FACTS},
};
