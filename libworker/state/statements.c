#include "state/statements.h"

/* The newer interface would initialise all of OpenSSL in a worker that may need nothing else of it. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <stdlib.h>

#include "base/memory.h"
#include "protocol/writer.h"
#include "state/setting.h"

static struct table shared_statements;
static uint64_t last_serial;

static struct bytes place_at(uint8_t **next, struct bytes bytes)
{
    struct bytes placed = {*next, bytes.size};
    if (bytes.size > 0)
        memcpy(*next, bytes.data, bytes.size);
    *next += bytes.size;
    return placed;
}

static size_t statement_size(struct bytes sql, struct bytes types, struct effects effects)
{
    return sizeof(struct statement) + sql.size + types.size + effects.names.size + effects.mentions.size;
}

static enum sensitivity sensitivity_of(struct effects effects)
{
    if (effects.bits & (SQL_NOT_ASCII | SQL_HAS_STRING))
        return SENSITIVE_TO_ALL;
    return effects.bits & SQL_HAS_NULL ? SENSITIVE_TO_NULLS : SENSITIVE_TO_NOTHING;
}

struct statement *statement_create(struct bytes sql, struct bytes types, unsigned dialect)
{
    struct sql_findings findings = effects_scan(sql, LANGUAGE_SQL, dialect);
    struct effects effects = effects_of(&findings);
    struct statement *statement = memory_resize(NULL, statement_size(sql, types, effects));
    uint8_t *next = statement->storage;
    *statement =
        (struct statement){.references = 1, .sensitivity = sensitivity_of(effects), .effects = effects};
    statement->sql = place_at(&next, sql);
    statement->types = place_at(&next, types);
    statement->effects.names = place_at(&next, effects.names);
    statement->effects.mentions = place_at(&next, effects.mentions);
    sql_findings_release(&findings);
    return statement;
}

/* A server knows a statement by this alone, so two texts must never share one. */
static struct statement_key digest_of(struct bytes sql, struct bytes types, unsigned dialect)
{
    uint8_t separator[] = {0, (uint8_t)dialect};
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, sql.data, sql.size);
    SHA256_Update(&context, separator, sizeof separator);
    SHA256_Update(&context, types.data, types.size);
    SHA256_Final(digest, &context);
    struct statement_key key;
    memcpy(&key, digest, sizeof key);
    return key;
}

struct statement *statement_share(struct bytes sql, struct bytes types, unsigned dialect)
{
    struct statement_key digest = digest_of(sql, types, dialect);
    TABLE_EACH_MATCH (node, &shared_statements, digest.words[0]) {
        struct statement *known = CONTAINER_OF(node, struct statement, node);
        if (statement_keys_equal(known->digest, digest)) {
            known->references++;
            return known;
        }
    }
    struct statement *statement = statement_create(sql, types, dialect);
    statement->shared = true;
    statement->digest = digest;
    table_insert(&shared_statements, &statement->node, digest.words[0]);
    return statement;
}

struct statement *statement_hold(struct statement *statement)
{
    if (statement != NULL)
        statement->references++;
    return statement;
}

void statement_drop(struct statement *statement)
{
    if (statement == NULL || --statement->references > 0)
        return;
    if (statement->shared)
        table_remove(&shared_statements, &statement->node);
    free(statement);
}

static size_t statement_cost(const struct statement *statement)
{
    return sizeof *statement + sizeof(struct prepared) + statement->sql.size + statement->types.size;
}

bool statements_have_room(const struct statements *statements, const struct statement *statement,
                          int64_t limit)
{
    return limit == 0 || statements->bytes + statement_cost(statement) <= (size_t)limit;
}

static bool may_have_parameter(struct bytes sql)
{
    struct reader reader = reader_of(sql);
    for (uint8_t last = 0, next = 0; reader.left > 0; last = next) {
        next = read_u8(&reader);
        if (last == '$' && next >= '1' && next <= '9')
            return true;
    }
    return false;
}

/* PostgreSQL holds a CALL, and an EXPLAIN or DECLARE with parameters, to its first description too. An
 * EXECUTE has that of whatever it names. */
static bool needs_description(const struct statement *statement)
{
    struct effects effects = statement->effects;
    if (!(effects.bits & SQL_NOT_PLANNABLE) || (effects.bits & SQL_CALLS))
        return true;
    return !effects_name(effects, SQL_NAME_EXECUTE) && may_have_parameter(statement->sql);
}

struct prepared *prepared_create(const char *name, struct statement *statement, const struct state *client,
                                 uint64_t now_ns)
{
    size_t length = sql_cut_name(bytes_of_text(name), parameters_dialect(client->reported)).size;
    struct prepared *prepared = memory_resize(NULL, sizeof *prepared + length + 1);
    *prepared = (struct prepared){
        .references = 1,
        .statement = statement,
        .serial = ++last_serial,
        .parsed_ns = now_ns,
        .shape = needs_description(statement) ? SHAPE_UNKNOWN : SHAPE_UTILITY,
        .context = {parameters_hold(client->reported), parameters_hold(client->settings)},
    };
    name_copy(prepared->name, length + 1, name);
    statement->references++;
    return prepared;
}

struct prepared *prepared_hold(struct prepared *prepared)
{
    if (prepared != NULL)
        prepared->references++;
    return prepared;
}

void prepared_drop(struct prepared *prepared)
{
    if (prepared == NULL || --prepared->references > 0)
        return;
    statement_drop(prepared->statement);
    parameters_drop(prepared->context.reported);
    parameters_drop(prepared->context.settings);
    free((void *)prepared->types.data);
    free(prepared);
}

void prepared_assign(struct prepared **place, struct prepared *prepared)
{
    struct prepared *old = *place;
    *place = prepared_hold(prepared);
    prepared_drop(old);
}

void prepared_fix_types(struct prepared *prepared, struct bytes types)
{
    if (prepared->types.data != NULL || bytes_equal(types, prepared->statement->types))
        return;
    uint8_t *block = memory_resize(NULL, types.size);
    prepared->types = place_at(&block, types);
}

struct bytes prepared_types(const struct prepared *prepared)
{
    return prepared->types.data != NULL ? prepared->types : prepared->statement->types;
}

struct prepared *statements_find(const struct statements *statements, const char *name, unsigned dialect)
{
    struct bytes cut = sql_cut_name(bytes_of_text(name), dialect);
    TABLE_EACH_MATCH (node, &statements->named, hash_bytes(cut.data, cut.size, 0)) {
        struct prepared *prepared = CONTAINER_OF(node, struct prepared, node);
        if (bytes_equal(bytes_of_text(prepared->name), cut))
            return prepared;
    }
    return NULL;
}

void statements_add(struct statements *statements, struct prepared *prepared)
{
    table_insert(&statements->named, &prepared_hold(prepared)->node,
                 hash_bytes(prepared->name, strlen(prepared->name), 0));
    statements->bytes += statement_cost(prepared->statement);
}

void statements_remove(struct statements *statements, struct prepared *prepared)
{
    if (prepared == NULL)
        return;
    TABLE_EACH_MATCH (node, &statements->named, prepared->node.hash) {
        if (node == &prepared->node) {
            table_remove(&statements->named, node);
            statements->bytes -= statement_cost(prepared->statement);
            prepared_drop(prepared);
            return;
        }
    }
}

void statements_forget_named(struct statements *statements)
{
    for (struct table_node *node = table_walk(&statements->named, NULL), *next = NULL; node != NULL;
         node = next) {
        next = table_walk(&statements->named, node);
        prepared_drop(CONTAINER_OF(node, struct prepared, node));
    }
    table_release(&statements->named);
    statements->bytes = 0;
}

static int compare_serials(const void *left, const void *right)
{
    return (*(struct prepared *const *)left)->serial < (*(struct prepared *const *)right)->serial ? -1 : 1;
}

struct prepared **statements_in_order(const struct statements *statements)
{
    struct prepared **list =
        (struct prepared **)memory_resize(NULL, (statements->named.count + 1) * sizeof(struct prepared *));
    size_t count = 0;
    for (struct table_node *node = NULL; (node = table_walk(&statements->named, node)) != NULL;)
        list[count++] = CONTAINER_OF(node, struct prepared, node);
    qsort((void *)list, count, sizeof(struct prepared *), compare_serials);
    list[count] = NULL;
    return list;
}

/* Its whole context goes as one set. */
static void write_prepared(const struct prepared *prepared, struct buffer *out)
{
    struct parameters *context = parameters_hold(prepared->context.reported);
    PARAMETERS_EACH (each, prepared->context.settings) {
        if (setting_bears_on_parsing(each.name) && parameters_get(context, each.name) == NULL)
            parameters_put(&context, each.name, each.value);
    }
    write_text(out, prepared->name);
    parameters_write(context, out);
    write_value(out, prepared->statement->sql);
    write_value(out, prepared->statement->types);
    write_value(out, prepared_types(prepared));
    write_u64(out, prepared->shape);
    write_u64(out, prepared->has_no_rows);
    parameters_drop(context);
}

void statements_write(const struct statements *statements, struct buffer *out)
{
    write_u32(out, statements->named.count + (statements->unnamed != NULL));
    if (statements->unnamed != NULL)
        write_prepared(statements->unnamed, out);
    struct prepared **list = statements_in_order(statements);
    for (size_t i = 0; list[i] != NULL; i++)
        write_prepared(list[i], out);
    free((void *)list);
}

void statements_read(struct statements *statements, const struct state *client, uint64_t now_ns,
                     struct reader *reader)
{
    for (uint32_t count = read_u32(reader); count > 0 && !reader->failed; count--) {
        const char *name = read_text(reader);
        struct state parsed_under = {0};
        parameters_read(&parsed_under.reported, reader);
        const struct state *context = parsed_under.reported != NULL ? &parsed_under : client;
        struct bytes sql = read_value(reader);
        struct statement *statement =
            statement_share(sql, read_value(reader), parameters_dialect(context->reported));
        struct prepared *prepared = prepared_create(name, statement, context, now_ns);
        prepared_fix_types(prepared, read_value(reader));
        prepared->shape = read_u64(reader);
        prepared->has_no_rows = read_u64(reader) == 1;
        if (name[0] == '\0')
            prepared_assign(&statements->unnamed, prepared);
        else
            statements_add(statements, prepared);
        prepared_drop(prepared);
        statement_drop(statement);
        state_release(&parsed_under);
    }
}
