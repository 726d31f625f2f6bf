#include "session/prepare.h"

#include "session/inject.h"
#include "session/meaning.h"
#include "wire/report.h"
#include "wire/writer.h"

static struct statement_cache *cache_of(struct exchange *exchange)
{
    return &exchange->server->session.statements;
}

/* Within a batch, a message runs only if all before it did, so their changes can be taken as made.
 * Those of an earlier batch must be awaited. */
static bool statements_are_known(struct exchange *exchange)
{
    return exchange->replies.statement_changes == 0 || exchange->statements_changed_in == exchange->batch ||
           exchange_await_quiet(exchange);
}

bool prepare_look_up(struct client *client, const char *name, struct prepared **found)
{
    struct exchange *exchange = client->exchange;
    if (name[0] != '\0') {
        *found = statements_find(client, name);
        return exchange == NULL || !client->tracked || statements_are_known(exchange);
    }
    *found = exchange != NULL && exchange->batch_unnamed != NULL ? exchange->batch_unnamed : client->unnamed;
    return exchange == NULL || !client->tracked || exchange->batch_unnamed != NULL ||
           exchange->replies.unnamed_changes == 0 || exchange_await_quiet(exchange);
}

struct statement_key prepare_key_now(const struct exchange *exchange, const struct statement *statement)
{
    const struct client *client = exchange->client;
    struct statement_key key = statement->digest;
    key.words[0] ^= exchange->notes.salt ^ (client->settings != NULL ? client->settings->meaning : 0);
    key.words[1] ^= client->reported != NULL ? client->reported->meaning : 0;
    return key;
}

static struct statement_key key_of(const struct exchange *exchange, const struct prepared *prepared)
{
    struct statement_key key = prepare_key_now(exchange, prepared->statement);
    if (prepared->parsed_under != NULL)
        key.words[1] = prepared->statement->digest.words[1] ^ prepared->parsed_under->meaning;
    return key;
}

static void make_room(struct exchange *exchange)
{
    struct statement_cache *cache = cache_of(exchange);
    int64_t limit = exchange->client->pool->rules.settings.server_statements;
    while (cache->table.count > 0 && cache->table.count >= limit) {
        struct statement_key key = statement_cache_evict(cache);
        inject_close(exchange, statement_name_of(key).text,
                     (struct reply){.audience = HIDDEN, .duty = DUTY_EVICT, .key = key});
    }
}

struct cached_statement *prepare_find_room(struct exchange *exchange, struct statement_key key)
{
    struct cached_statement *cached = statement_cache_find(cache_of(exchange), key);
    if (cached != NULL)
        return cached;
    make_room(exchange);
    return statement_cache_find_or_add(cache_of(exchange), key);
}

/* `reply` has the audience, duty and statement. */
static void send_named(struct exchange *exchange, struct reply reply)
{
    struct prepared *prepared = reply.prepared;
    reply.key = key_of(exchange, prepared);
    struct cached_statement *cached = prepare_find_room(exchange, reply.key);
    cached->shape = SHAPE_UNKNOWN;
    cached->parsed_ns = client_now(exchange->client);
    inject_close(exchange, cached->name.text, (struct reply){.audience = HIDDEN});
    meaning_enter(exchange, prepared);
    inject_parse(exchange, cached->name.text, prepared->statement->sql, prepared_types(prepared), reply);
    if (prepared->shape != SHAPE_UTILITY)
        inject_describe(
            exchange, cached->name.text,
            (struct reply){.audience = HIDDEN, .duty = DUTY_SHAPE, .prepared = prepared, .key = reply.key});
    meaning_leave(exchange, prepared);
    /* Where there is a shape to compare, the statement may not be used before that is done. */
    bool usable = prepared->shape == SHAPE_UNKNOWN || prepared->shape == SHAPE_UTILITY;
    prepared->sent_in_batch = usable ? exchange->batch : 0;
    prepared->sent_as = reply.key;
}

static void make_stray(struct exchange *exchange, const char *name, const struct prepared *model,
                       enum audience audience)
{
    struct reply reply = {.audience = (uint8_t)audience};
    names_add(&exchange->notes.strays, name);
    inject_close(exchange, name, reply);
    inject_parse(exchange, name, model != NULL ? model->statement->sql : bytes_of_text(""),
                 model != NULL ? prepared_types(model) : no_types(), reply);
}

/* To be dropped, or to be in the way of a PREPARE, an empty statement will do, and that cannot fail. */
static void make_placeholders(struct exchange *exchange, struct effects effects,
                              const struct buffer *executed, enum audience audience)
{
    FINDINGS_EACH (each, effects) {
        bool needs_name = each.kind == SQL_NAME_DEALLOCATE || each.kind == SQL_NAME_PREPARE;
        const struct prepared *prepared = needs_name ? statements_find(exchange->client, each.name) : NULL;
        if (prepared != NULL && !names_include(executed, prepared->name))
            make_stray(exchange, prepared->name, NULL, audience);
    }
}

void prepare_under_client_names(struct exchange *exchange, struct effects effects, enum audience audience)
{
    struct buffer executed = {0};
    FINDINGS_EACH (each, effects) {
        const struct prepared *prepared =
            each.kind == SQL_NAME_EXECUTE ? statements_find(exchange->client, each.name) : NULL;
        if (prepared != NULL && !names_include(&executed, prepared->name) && exchange->status != 'E') {
            write_text(&executed, prepared->name);
            make_stray(exchange, prepared->name, prepared, audience);
        }
    }
    make_placeholders(exchange, effects, &executed, audience);
    NAMES_EACH (each, &executed)
        make_placeholders(exchange, statements_find(exchange->client, each.name)->statement->effects,
                          &executed, audience);
    buffer_release(&executed);
}

bool prepare_named(struct exchange *exchange, const char *name)
{
    struct client *client = exchange->client;
    struct statement *statement = client->pending.statement;
    if (!statements_are_known(exchange))
        return false;
    const struct prepared *taken = statements_find(client, name);
    if (taken != NULL) {
        /* Let the server find the clash, after whatever else is wrong with the statement. */
        make_stray(exchange, taken->name, NULL, HIDDEN);
        inject_parse(exchange, name, statement->sql, statement->types, (struct reply){.audience = TO_CLIENT});
        return true;
    }
    if (!statements_have_room(client, statement)) {
        report_write(
            client_refusal(client), "ERROR", "54000", "Close some, or raise pool.client_statement_bytes.",
            "this connection's prepared statements would take more than the %lld bytes that pgherd allows",
            (long long)client->pool->rules.settings.client_statement_bytes);
        return false;
    }
    /* SQL may have taken the name. Here too, whatever else is wrong with the statement comes first. */
    if ((client->pins | exchange->notes.effects) & SQL_PREPARES) {
        inject_parse(exchange, name, statement->sql, statement->types, (struct reply){.audience = HIDDEN});
        inject_close(exchange, name, (struct reply){.audience = HIDDEN});
    }
    struct prepared *prepared = prepared_create(client, name, statement);
    meaning_remember(exchange, prepared);
    statements_add(client, prepared);
    send_named(exchange,
               (struct reply){.audience = TO_CLIENT, .duty = DUTY_PARSE_NAMED, .prepared = prepared});
    prepared_drop(prepared);
    return true;
}

static bool may_prepare_again(struct exchange *exchange, const struct prepared *prepared)
{
    struct client *client = exchange->client;
    if ((prepared->statement->effects.bits & SQL_NOT_ASCII) && prepared->parsed_under == NULL &&
        prepared->encoding != client_encoding(client)) {
        report_write(client_refusal(client), "ERROR", "0A000", "Prepare it again.",
                     "pgherd cannot carry a prepared statement with non-ASCII text across a change of "
                     "client_encoding");
        return false;
    }
    client->pool->entry->counters.reprepares++;
    return true;
}

static bool ready_unnamed(struct exchange *exchange, struct prepared *prepared)
{
    if (exchange->batch_unnamed != NULL ||
        exchange->server->session.unnamed == (prepared != NULL ? prepared->serial : 0))
        return true;
    struct reply reply = {.audience = HIDDEN, .duty = DUTY_UNNAMED, .prepared = prepared};
    /* The server's is another client's: without it, the server gives the right error. */
    if (prepared == NULL) {
        inject_close(exchange, "", reply);
        return true;
    }
    if (!may_prepare_again(exchange, prepared))
        return false;
    bool has_shape = prepared->shape != SHAPE_UNKNOWN && prepared->shape != SHAPE_UTILITY;
    meaning_enter(exchange, prepared);
    inject_parse(exchange, "", prepared->statement->sql, prepared_types(prepared), reply);
    if (has_shape)
        inject_describe(exchange, "",
                        (struct reply){.audience = HIDDEN, .duty = DUTY_SHAPE, .prepared = prepared});
    meaning_leave(exchange, prepared);
    if (has_shape)
        return exchange_await_quiet(exchange);
    prepared_assign(&exchange->batch_unnamed, prepared);
    return true;
}

static const struct cached_statement *find_usable(struct exchange *exchange, const struct prepared *prepared)
{
    bool sent_now = prepared->sent_in_batch == exchange->batch;
    struct statement_key key = sent_now ? prepared->sent_as : key_of(exchange, prepared);
    const struct cached_statement *cached = statement_cache_find(cache_of(exchange), key);
    if (cached == NULL || sent_now)
        return cached;
    /* An older copy may have an older 'now', or name a table that another has since come to hide. */
    bool is_recent = cached->parsed_ns >= prepared->parsed_ns;
    return is_recent && cached->shape != SHAPE_UNKNOWN && cached->shape == prepared->shape ? cached : NULL;
}

bool prepare_for_use(struct exchange *exchange, const char *name, struct prepared *prepared,
                     struct reply *reply, const char **server_name)
{
    if (!exchange->client->tracked)
        return true;
    if (name[0] == '\0')
        return ready_unnamed(exchange, prepared);
    if (prepared == NULL) /* made by SQL, or the server will say that it does not exist */
        return true;
    const struct cached_statement *cached = find_usable(exchange, prepared);
    if (cached == NULL) {
        /* What is on its way may make it usable. */
        if ((exchange->replies.statement_changes > 0 && !exchange_await_quiet(exchange)) ||
            !may_prepare_again(exchange, prepared))
            return false;
        send_named(exchange,
                   (struct reply){.audience = HIDDEN, .duty = DUTY_PARSE_AGAIN, .prepared = prepared});
        cached = find_usable(exchange, prepared);
        if (cached == NULL)
            return exchange_await_quiet(exchange);
    }
    reply->duty = DUTY_RENAMED;
    reply->prepared = prepared;
    reply->key = cached->key;
    *server_name = cached->name.text;
    return true;
}

/* Of each column, what PostgreSQL compares when it analyses a statement again: name, type and modifier. */
static uint64_t hash_columns(struct bytes body, uint64_t shape)
{
    struct reader reader = reader_of(body);
    for (uint16_t count = read_u16(&reader); count > 0 && !reader.failed; count--) {
        const char *name = read_text(&reader);
        read_bytes(&reader, 6); /* the table and column that it comes from */
        struct bytes type = read_bytes(&reader, 10);
        read_u16(&reader);
        shape = hash_bytes(type.data, type.size, hash_bytes(name, strlen(name), shape));
    }
    return shape;
}

/* Drivers know this error by its routine, and prepare again. */
static void refuse_changed_shape(struct client *client)
{
    static const char fields[] = "SERROR\0VERROR\0C0A000\0Mcached plan must not change result type\0"
                                 "Fplancache.c\0RRevalidateCachedQuery\0";
    struct buffer *refusal = client_refusal(client);
    write_header(refusal, 'E', sizeof fields);
    buffer_append(refusal, fields, sizeof fields);
}

static void set_cached_shape(struct exchange *exchange, struct statement_key key, uint64_t shape)
{
    struct cached_statement *cached = statement_cache_find(cache_of(exchange), key);
    if (cached != NULL)
        cached->shape = shape;
}

void prepare_take_description(struct exchange *exchange, const struct reply *reply, char type,
                              struct bytes body)
{
    struct prepared *prepared = reply->prepared;
    if (type == 't') {
        exchange->shape = hash_bytes(body.data, body.size, 0);
        prepared_fix_types(prepared, body);
        return;
    }
    uint64_t shape = hash_columns(body, exchange->shape) | 2; /* neither SHAPE_UNKNOWN nor SHAPE_UTILITY */
    bool is_unnamed = prepared->name[0] == '\0';
    if (!is_unnamed)
        set_cached_shape(exchange, reply->key, shape);
    if (prepared->shape == SHAPE_UNKNOWN)
        prepared->shape = shape;
    if (prepared->shape == shape || reply->audience != HIDDEN)
        return;
    if (is_unnamed)
        exchange->server->session.unnamed = UNNAMED_UNKNOWN;
    if (exchange->client != NULL)
        refuse_changed_shape(exchange->client);
}

static void set_unnamed(struct exchange *exchange, const struct reply *reply, struct prepared *prepared)
{
    bool followed = exchange->client != NULL && exchange->client->tracked;
    exchange->server->session.unnamed = prepared != NULL ? prepared->serial : 0;
    if (followed && reply->audience == TO_CLIENT)
        prepared_assign(&exchange->client->unnamed, prepared);
}

void prepare_commit(struct exchange *exchange, const struct reply *reply)
{
    if (reply->duty == DUTY_UNNAMED)
        set_unnamed(exchange, reply, reply->prepared);
    else if ((reply->duty == DUTY_PARSE_NAMED || reply->duty == DUTY_PARSE_AGAIN) &&
             reply->prepared->shape == SHAPE_UTILITY)
        set_cached_shape(exchange, reply->key, SHAPE_UTILITY);
}

void prepare_fail(struct exchange *exchange, const struct reply *reply)
{
    if (reply->duty == DUTY_UNNAMED) /* the old one is dropped before the new one is parsed */
        set_unnamed(exchange, reply, NULL);
}

void prepare_undo(struct exchange *exchange, const struct reply *reply)
{
    struct client *client = exchange->client;
    if (reply->duty == DUTY_PARSE_NAMED || reply->duty == DUTY_PARSE_AGAIN)
        set_cached_shape(exchange, reply->key, SHAPE_UNKNOWN);
    if (reply->duty == DUTY_EVICT)
        statement_cache_find_or_add(cache_of(exchange), reply->key);
    if (client != NULL && reply->duty == DUTY_PARSE_NAMED)
        statements_remove(client, reply->prepared->name);
    if (client != NULL && reply->duty == DUTY_CLOSE_NAMED)
        statements_add(client, reply->prepared);
}
