#include "session/statements.h"

/* The newer interface would initialise all of OpenSSL in a worker that may need nothing else of it. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "session/recycling.h"
#include "wire/writer.h"

static struct table shared_statements;

static struct bytes place_at(uint8_t **next, struct bytes bytes)
{
    struct bytes placed = {*next, bytes.size};
    if (bytes.size > 0)
        memcpy(*next, bytes.data, bytes.size);
    *next += bytes.size;
    return placed;
}

struct statement *statement_create(struct bytes sql, struct bytes types, unsigned dialect)
{
    struct sql_findings findings = effects_scan(sql, dialect);
    struct statement *statement =
        recycling_take(sizeof *statement + sql.size + types.size + buffer_size(&findings.names));
    uint8_t *next = statement->storage;
    *statement = (struct statement){.references = 1, .effects.bits = findings.effects};
    statement->sql = place_at(&next, sql);
    statement->types = place_at(&next, types);
    statement->effects.names = place_at(&next, buffer_bytes(&findings.names));
    buffer_release(&findings.names);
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

void statement_drop(struct statement *statement)
{
    if (statement == NULL || --statement->references > 0)
        return;
    if (statement->shared)
        table_remove(&shared_statements, &statement->node);
    recycling_give(statement, sizeof *statement + statement->sql.size + statement->types.size +
                                  statement->effects.names.size);
}

static size_t statement_cost(const struct statement *statement)
{
    return sizeof *statement + sizeof(struct prepared) + statement->sql.size + statement->types.size;
}

bool statements_have_room(const struct client *client, const struct statement *statement)
{
    int64_t limit = client->pool->rules.settings.client_statement_bytes;
    return limit == 0 || client->statement_bytes + statement_cost(statement) <= (size_t)limit;
}

static size_t name_length(const char *name)
{
    return strnlen(name, HERD_NAME_SIZE - 1);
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
    if (!(effects.bits & SQL_NOT_PLANNABLE) || (effects.bits & SQL_OPAQUE))
        return true;
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_EXECUTE)
            return false;
    }
    return may_have_parameter(statement->sql);
}

struct prepared *prepared_create(struct client *client, const char *name, struct statement *statement)
{
    size_t length = name_length(name);
    struct prepared *prepared = recycling_take(sizeof *prepared + length + 1);
    *prepared = (struct prepared){
        .references = 1,
        .statement = statement,
        .serial = ++client->sessions->serial,
        .parsed_ns = client_now(client),
        .shape = needs_description(statement) ? SHAPE_UNKNOWN : SHAPE_UTILITY,
        .encoding = client_encoding(client),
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
    parameters_drop(prepared->parsed_under);
    if (prepared->types.data != NULL)
        recycling_give((void *)prepared->types.data, prepared->types.size);
    recycling_give(prepared, sizeof *prepared + strlen(prepared->name) + 1);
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
    uint8_t *block = recycling_take(types.size);
    prepared->types = place_at(&block, types);
}

struct bytes prepared_types(const struct prepared *prepared)
{
    return prepared->types.data != NULL ? prepared->types : prepared->statement->types;
}

struct prepared *statements_find(const struct client *client, const char *name)
{
    TABLE_EACH_MATCH (node, &client->statements, hash_bytes(name, name_length(name), 0)) {
        struct prepared *prepared = CONTAINER_OF(node, struct prepared, node);
        if (strncmp(prepared->name, name, HERD_NAME_SIZE - 1) == 0)
            return prepared;
    }
    return NULL;
}

void statements_add(struct client *client, struct prepared *prepared)
{
    table_insert(&client->statements, &prepared_hold(prepared)->node,
                 hash_bytes(prepared->name, strlen(prepared->name), 0));
    client->statement_bytes += statement_cost(prepared->statement);
}

void statements_remove(struct client *client, const char *name)
{
    struct prepared *prepared = statements_find(client, name);
    if (prepared == NULL)
        return;
    table_remove(&client->statements, &prepared->node);
    client->statement_bytes -= statement_cost(prepared->statement);
    prepared_drop(prepared);
}

void statements_forget_named(struct client *client)
{
    for (struct table_node *node = table_walk(&client->statements, NULL), *next = NULL; node != NULL;
         node = next) {
        next = table_walk(&client->statements, node);
        prepared_drop(CONTAINER_OF(node, struct prepared, node));
    }
    table_release(&client->statements);
    client->statement_bytes = 0;
}

static void write_prepared(const struct prepared *prepared, struct buffer *out)
{
    write_text(out, prepared->name);
    parameters_write(prepared->parsed_under, out);
    write_value(out, prepared->statement->sql);
    write_value(out, prepared->statement->types);
    write_value(out, prepared_types(prepared));
    write_u64(out, prepared->shape);
    write_u64(out, prepared->encoding);
}

void statements_write(const struct client *client, struct buffer *out)
{
    write_u32(out, client->statements.count + (client->unnamed != NULL));
    if (client->unnamed != NULL)
        write_prepared(client->unnamed, out);
    for (struct table_node *node = NULL; (node = table_walk(&client->statements, node)) != NULL;)
        write_prepared(CONTAINER_OF(node, struct prepared, node), out);
}

void statements_read(struct client *client, struct reader *reader)
{
    for (uint32_t count = read_u32(reader); count > 0 && !reader->failed; count--) {
        const char *name = read_text(reader);
        struct parameters *parsed_under = NULL;
        parameters_read(&parsed_under, reader);
        unsigned dialect = parsed_under != NULL ? parsed_under->dialect : client_dialect(client);
        struct bytes sql = read_value(reader);
        struct statement *statement = statement_share(sql, read_value(reader), dialect);
        struct prepared *prepared = prepared_create(client, name, statement);
        prepared->parsed_under = parsed_under;
        prepared_fix_types(prepared, read_value(reader));
        prepared->shape = read_u64(reader);
        prepared->encoding = read_u64(reader);
        if (name[0] == '\0')
            prepared_assign(&client->unnamed, prepared);
        else
            statements_add(client, prepared);
        prepared_drop(prepared);
        statement_drop(statement);
    }
}
