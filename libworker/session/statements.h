/* The prepared statements that a client believes it has. */
#pragma once
#include "pool/statement_cache.h"
#include "session/client.h"
#include "session/effects.h"

/* The text and parameter types of a Parse. Those of named statements are shared between clients. */
struct statement {
    struct table_node node;
    uint32_t references;
    bool shared;
    struct statement_key digest; /* if shared */
    struct effects effects;
    struct bytes sql;   /* without its terminator */
    struct bytes types; /* a count and type ids, as in Parse */
    uint8_t storage[];
};

/* A statement under one client's name. */
struct prepared {
    struct table_node node;
    uint32_t references;
    struct statement *statement;
    uint64_t serial;
    uint64_t parsed_ns; /* when the client sent it, or came to this worker */
    uint64_t shape;     /* as first described, which is what the client's driver may have cached */
    uint64_t encoding;  /* that its text is in */
    struct bytes types; /* as the server resolved them, once and for all; or none yet */
    struct parameters *parsed_under; /* held, or NULL; see meaning.h */
    uint64_t sent_in_batch;
    struct statement_key sent_as;
    char name[]; /* cut to what PostgreSQL tells apart */
};

struct statement *statement_create(struct bytes sql, struct bytes types, unsigned dialect);
struct statement *statement_share(struct bytes sql, struct bytes types, unsigned dialect);
void statement_drop(struct statement *statement);

/* Whether one more would stay within pool.client_statement_bytes. */
bool statements_have_room(const struct client *client, const struct statement *statement);

/* Holds the statement. */
struct prepared *prepared_create(struct client *client, const char *name, struct statement *statement);
struct prepared *prepared_hold(struct prepared *prepared);
void prepared_drop(struct prepared *prepared);
void prepared_assign(struct prepared **place, struct prepared *prepared);
void prepared_fix_types(struct prepared *prepared, struct bytes types);

/* The types to prepare it again with. */
struct bytes prepared_types(const struct prepared *prepared);

struct prepared *statements_find(const struct client *client, const char *name);
void statements_add(struct client *client, struct prepared *prepared);
void statements_remove(struct client *client, const char *name);
void statements_forget_named(struct client *client);

void statements_write(const struct client *client, struct buffer *out);
void statements_read(struct client *client, struct reader *reader);

static inline unsigned client_dialect(const struct client *client)
{
    return client->reported != NULL ? client->reported->dialect : 0;
}

static inline uint64_t client_encoding(const struct client *client)
{
    return client->reported != NULL ? client->reported->encoding : 0;
}
