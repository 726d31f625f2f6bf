#include "session/prepare.h"

#include "protocol/report.h"
#include "protocol/writer.h"
#include "session/parse_context.h"

static const struct entry HIDDEN_ENTRY = {.audience = HIDDEN};

static struct statement_cache *cache_of(struct session *session)
{
    return &session->server->session.statements;
}

static struct statement_key key_in(const struct entry *entry)
{
    return (struct statement_key){{entry->key[0], entry->key[1]}};
}

static void set_cached_shape(struct session *session, struct statement_key key, uint64_t shape)
{
    struct cached_statement *cached = statement_cache_find(cache_of(session), key);
    if (cached != NULL)
        cached->shape = shape;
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
static void refuse_changed_shape(struct session *session)
{
    static const char fields[] = "SERROR\0VERROR\0C0A000\0Mcached plan must not change result type\0"
                                 "Fplancache.c\0RRevalidateCachedQuery\0";
    buffer_release(&session->refusal);
    write_header(&session->refusal, 'E', sizeof fields);
    buffer_append(&session->refusal, fields, sizeof fields);
}

static void take_description(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    struct session *session = session_of(pipeline);
    struct prepared *prepared = entry->subject;
    if (frame->type == 't') {
        session->preparing.shape = hash_bytes(frame->body.data, frame->body.size, 0);
        prepared_fix_types(prepared, frame->body);
    }
    if (frame->type != 'T' && frame->type != 'n')
        return;
    prepared->has_no_rows = frame->type == 'n';
    if (prepared->shape == SHAPE_UTILITY)
        return;
    uint64_t shape =
        hash_columns(frame->body, session->preparing.shape) | 2; /* neither unknown nor utility */
    bool is_unnamed = prepared->name[0] == '\0';
    if (!is_unnamed)
        set_cached_shape(session, key_in(entry), shape);
    if (prepared->shape == SHAPE_UNKNOWN)
        prepared->shape = shape;
    if (prepared->shape == shape || entry->audience != HIDDEN)
        return;
    if (is_unnamed)
        session->server->session.unnamed = UNNAMED_UNKNOWN;
    refuse_changed_shape(session);
}

static void let_go(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    (void)pipeline;
    (void)outcome;
    prepared_drop(entry->subject);
}

static void on_parsed(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    struct session *session = session_of(pipeline);
    struct prepared *prepared = entry->subject;
    if (outcome != SUCCEEDED || prepared->shape == SHAPE_UTILITY)
        set_cached_shape(session, key_in(entry), outcome == SUCCEEDED ? SHAPE_UTILITY : SHAPE_UNKNOWN);
    if (outcome != SUCCEEDED && entry->tag != 0)
        statements_remove(&session->client->statements, prepared);
    prepared_drop(prepared);
}

static void on_closed(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    if (outcome != SUCCEEDED)
        statements_add(&session_of(pipeline)->client->statements, entry->subject);
    prepared_drop(entry->subject);
}

static void on_evicted(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    if (outcome != SUCCEEDED)
        statement_cache_find_or_add(cache_of(session_of(pipeline)), key_in(entry));
}

/* The old one is dropped before the new one is parsed. */
static void on_unnamed(struct pipeline *pipeline, const struct entry *entry, enum outcome outcome)
{
    struct session *session = session_of(pipeline);
    struct prepared *prepared = outcome == SUCCEEDED ? entry->subject : NULL;
    if (outcome != SKIPPED)
        session->server->session.unnamed = prepared != NULL ? prepared->serial : 0;
    if (outcome != SKIPPED && entry->audience == TO_CLIENT)
        prepared_assign(&session->client->statements.unnamed, prepared);
    prepared_drop(entry->subject);
}

static const struct reply_handler PARSING = {.end = on_parsed, .tally = TALLY_STATEMENTS};
static const struct reply_handler CLOSING = {.end = on_closed, .tally = TALLY_STATEMENTS};
static const struct reply_handler EVICTING = {.end = on_evicted, .tally = TALLY_STATEMENTS};
static const struct reply_handler COMPARING = {take_description, let_go, TALLY_STATEMENTS};
static const struct reply_handler DESCRIBING = {take_description, let_go, 0};
static const struct reply_handler UNNAMED = {.end = on_unnamed, .tally = TALLY_UNNAMED};
static const struct reply_handler RENAMED = {.end = let_go};

static struct entry entry_for(struct session *session, enum audience audience,
                              const struct reply_handler *handler, struct prepared *prepared,
                              struct statement_key key)
{
    if (handler->tally == TALLY_STATEMENTS)
        session->preparing.changed_in = session->pipeline.batch;
    return (struct entry){.audience = (uint8_t)audience,
                          .handler = handler,
                          .subject = prepared_hold(prepared),
                          .key = {key.words[0], key.words[1]}};
}

static const struct statement_key NO_KEY = {{0, 0}};

static bool statements_are_known(struct session *session)
{
    struct pipeline *pipeline = &session->pipeline;
    return pipeline->tallies[TALLY_STATEMENTS] == 0 || session->preparing.changed_in == pipeline->batch ||
           pipeline_await(pipeline);
}

static bool batch_has_unnamed(const struct session *session)
{
    return session->preparing.unnamed != NULL && session->preparing.unnamed_in == session->pipeline.batch;
}

static void set_batch_unnamed(struct session *session, struct prepared *prepared)
{
    prepared_assign(&session->preparing.unnamed, prepared);
    session->preparing.unnamed_in = session->pipeline.batch;
}

bool prepare_look_up(struct session *session, const char *name, struct prepared **found)
{
    if (name[0] != '\0') {
        *found = session_statement(session, name);
        return statements_are_known(session);
    }
    *found = batch_has_unnamed(session) ? session->preparing.unnamed : session->client->statements.unnamed;
    return batch_has_unnamed(session) || session->pipeline.tallies[TALLY_UNNAMED] == 0 ||
           pipeline_await(&session->pipeline);
}

static void evict(struct session *session, enum audience audience)
{
    struct statement_key key = statement_cache_evict(cache_of(session));
    internal_close(&session->pipeline, statement_name_of(key).text,
                   entry_for(session, audience, &EVICTING, NULL, key));
}

void prepare_close_cached(struct session *session, enum audience audience)
{
    while (cache_of(session)->table.count > 0)
        evict(session, audience);
}

/* The server's entry for a key, for which others are closed if it is new and the cache is full. */
static struct cached_statement *find_room(struct session *session, struct statement_key key)
{
    struct statement_cache *cache = cache_of(session);
    struct cached_statement *cached = statement_cache_find(cache, key);
    if (cached != NULL)
        return cached;
    while (cache->table.count > 0 &&
           cache->table.count >= session_pool(session)->rules.settings.server_statements)
        evict(session, HIDDEN);
    return statement_cache_find_or_add(cache, key);
}

static void send_named(struct session *session, struct prepared *prepared, struct statement_key key,
                       bool is_new)
{
    struct pipeline *pipeline = &session->pipeline;
    struct cached_statement *cached = find_room(session, key);
    cached->shape = SHAPE_UNKNOWN;
    cached->parsed_ns = session_now(session);
    internal_close(pipeline, cached->name.text, HIDDEN_ENTRY);
    if (!is_new)
        parse_context_enter(session, prepared);
    struct entry entry = entry_for(session, is_new ? TO_CLIENT : HIDDEN, &PARSING, prepared, key);
    entry.tag = is_new;
    internal_parse(pipeline, cached->name.text, prepared->statement->sql, prepared_types(prepared), entry);
    session_pool(session)->entry->counters.server_parses++;
    bool is_describable =
        !effects_name(prepared->statement->effects, SQL_NAME_EXECUTE) && pipeline->status != 'E';
    if (prepared->shape != SHAPE_UTILITY || (is_new && is_describable))
        internal_describe(pipeline, cached->name.text, entry_for(session, HIDDEN, &COMPARING, prepared, key));
    if (!is_new)
        parse_context_leave(session, prepared);
    /* Where there is a shape to compare, the statement may not be used before that is done. */
    bool is_usable = prepared->shape == SHAPE_UNKNOWN || prepared->shape == SHAPE_UTILITY;
    prepared->sent_in_batch = is_usable ? pipeline->batch : 0;
    prepared->sent_as = key;
}

bool prepare_named(struct session *session, const char *name, struct statement *statement)
{
    struct client_session *client = session->client;
    struct pipeline *pipeline = &session->pipeline;
    int64_t limit = session_pool(session)->rules.settings.client_statement_bytes;
    if (!statements_have_room(&client->statements, statement, limit)) {
        report_write(
            &session->refusal, "ERROR", "54000", "Close some, or raise pool.client_statement_bytes.",
            "this connection's prepared statements would take more than the %lld bytes that pgherd allows",
            (long long)limit);
        return false;
    }
    /* SQL may have taken the name. Whatever else is wrong with the statement comes first. */
    if ((client->pins | session->changes.effects | session->transaction.reached) & SQL_PREPARES) {
        internal_parse(pipeline, name, statement->sql, statement->types, HIDDEN_ENTRY);
        internal_close(pipeline, name, HIDDEN_ENTRY);
    }
    struct prepared *prepared = prepared_create(name, statement, &client->state, session_now(session));
    statements_add(&client->statements, prepared);
    send_named(session, prepared, parse_context_remember(session, prepared), true);
    prepared_drop(prepared);
    return true;
}

struct entry prepare_unnamed(struct session *session, struct statement *statement)
{
    struct prepared *prepared = prepared_create("", statement, &session->client->state, session_now(session));
    set_batch_unnamed(session, prepared);
    prepared_drop(prepared);
    return entry_for(session, TO_CLIENT, &UNNAMED, prepared, NO_KEY);
}

struct entry prepare_drop_unnamed(struct session *session)
{
    set_batch_unnamed(session, NULL);
    return (struct entry){.handler = &UNNAMED};
}

struct entry prepare_close(struct session *session, struct prepared *prepared)
{
    if (prepared == NULL)
        return (struct entry){0};
    struct entry entry = entry_for(session, TO_CLIENT, &CLOSING, prepared, NO_KEY);
    statements_remove(&session->client->statements, prepared);
    prepared->exposure = 0;
    return entry;
}

static bool server_has_unnamed(const struct session *session, const struct prepared *prepared)
{
    return batch_has_unnamed(session) ||
           session->server->session.unnamed == (prepared != NULL ? prepared->serial : 0);
}

static bool ready_unnamed(struct session *session, struct prepared *prepared)
{
    struct pipeline *pipeline = &session->pipeline;
    if (server_has_unnamed(session, prepared))
        return true;
    /* The server's is another client's: without it, the server gives the right error. */
    if (prepared == NULL) {
        internal_close(pipeline, "", entry_for(session, HIDDEN, &UNNAMED, NULL, NO_KEY));
        return true;
    }
    if (!parse_context_is_ready(session, prepared))
        return false;
    session_pool(session)->entry->counters.reprepares++;
    bool has_shape = prepared->shape != SHAPE_UNKNOWN && prepared->shape != SHAPE_UTILITY;
    parse_context_enter(session, prepared);
    internal_parse(pipeline, "", prepared->statement->sql, prepared_types(prepared),
                   entry_for(session, HIDDEN, &UNNAMED, prepared, NO_KEY));
    if (has_shape)
        internal_describe(pipeline, "", entry_for(session, HIDDEN, &COMPARING, prepared, NO_KEY));
    parse_context_leave(session, prepared);
    if (has_shape)
        return pipeline_await(pipeline);
    set_batch_unnamed(session, prepared);
    return true;
}

static const struct cached_statement *find_usable(struct session *session, const struct prepared *prepared)
{
    bool sent_now = prepared->sent_in_batch == session->pipeline.batch;
    const struct cached_statement *cached = statement_cache_find(
        cache_of(session),
        sent_now ? prepared->sent_as : parse_context_key(session, prepared->statement, prepared->context));
    if (cached == NULL || sent_now)
        return cached;
    /* An older copy may have an older 'now', or name a table that another has since come to hide. */
    bool is_recent = cached->parsed_ns >= prepared->parsed_ns;
    return is_recent && cached->shape != SHAPE_UNKNOWN && cached->shape == prepared->shape ? cached : NULL;
}

static void use_renamed(struct session *session, struct prepared *prepared,
                        const struct cached_statement *cached, struct use *use)
{
    *use = (struct use){entry_for(session, TO_CLIENT, &RENAMED, prepared, cached->key), cached->name};
}

bool prepare_for_use(struct session *session, char type, const char *name, struct prepared *prepared,
                     struct use *use)
{
    struct pipeline *pipeline = &session->pipeline;
    if (name[0] == '\0') {
        if (!ready_unnamed(session, prepared))
            return false;
        if (type == 'D' && prepared != NULL && !prepared->has_no_rows && prepared->shape <= SHAPE_UTILITY)
            use->entry = entry_for(session, TO_CLIENT, &DESCRIBING, prepared, NO_KEY);
        return true;
    }
    /* One that is unknown was made by SQL, or the server will say that it does not exist. */
    if (prepared == NULL || (prepared->exposure != 0 && prepared->exposure == session->naming.exposure))
        return true;
    const struct cached_statement *cached = find_usable(session, prepared);
    if (cached == NULL) {
        /* What is on its way may make it usable. */
        if ((pipeline->tallies[TALLY_STATEMENTS] > 0 && !pipeline_await(pipeline)) ||
            !parse_context_is_ready(session, prepared))
            return false;
        session_pool(session)->entry->counters.reprepares++;
        send_named(session, prepared, parse_context_key(session, prepared->statement, prepared->context),
                   false);
        cached = find_usable(session, prepared);
        if (cached == NULL)
            return pipeline_await(pipeline);
    }
    use_renamed(session, prepared, cached, use);
    return true;
}

void prepare_edited(struct session *session, struct prepared *prepared, struct bytes sql, struct use *use)
{
    const struct cached_statement *cached = find_room(session, NO_KEY);
    internal_close(&session->pipeline, cached->name.text, HIDDEN_ENTRY);
    internal_parse(&session->pipeline, cached->name.text, sql, prepared_types(prepared), HIDDEN_ENTRY);
    use_renamed(session, prepared, cached, use);
}

bool prepare_describe_from_memory(struct session *session, const struct prepared *prepared,
                                  struct buffer *out)
{
    if (session->pipeline.status != 'E' || prepared == NULL || !prepared->has_no_rows)
        return false;
    struct bytes types = prepared_types(prepared);
    write_header(out, 't', types.size);
    write_bytes(out, types);
    write_header(out, 'n', 0);
    return true;
}

const char *prepare_client_name(const struct entry *entry, struct statement_name *server_name)
{
    if (entry->handler != &RENAMED)
        return NULL;
    *server_name = statement_name_of(key_in(entry));
    return ((const struct prepared *)entry->subject)->name;
}

void prepare_release(struct session *session)
{
    prepared_drop(session->preparing.unnamed);
    parameters_drop(session->preparing.context);
}
