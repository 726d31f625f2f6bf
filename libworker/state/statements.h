/* The prepared statements that a client believes it has. */
#pragma once
#include "sql/effects.h"
#include "state/state.h"
#include "state/statement_cache.h"

/* Which of the settings that bear on parsing can matter to a text. */
enum sensitivity {
    SENSITIVE_TO_NOTHING,
    SENSITIVE_TO_NULLS, /* transform_null_equals */
    SENSITIVE_TO_ALL
};

enum statement_form {
    FORM_UNREAD,
    FORM_LOOKUP, /* see sql/lookup.h */
    FORM_OTHER
};

/* The text and parameter types of a Parse. Those that are likely to come again are shared between clients. */
struct statement {
    struct table_node node;
    uint32_t references;
    bool shared;
    uint8_t sensitivity;         /* enum sensitivity */
    uint8_t form;                /* enum statement_form */
    struct statement_key digest; /* if shared */
    uint64_t fingerprint;        /* for statistics, once it is known */
    struct effects effects;
    struct bytes sql;   /* without its terminator */
    struct bytes types; /* a count and type ids, as in Parse */
    uint8_t storage[];
};

/* The settings that a text is read under. A name's value is in `reported`, or else in `settings`, or else the
 * server's default. */
struct parse_context {
    struct parameters *reported;
    struct parameters *settings;
};

/* A statement under one client's name. */
struct prepared {
    struct table_node node;
    uint32_t references;
    bool has_no_rows; /* as described */
    struct statement *statement;
    uint64_t serial;
    uint64_t parsed_ns;           /* when the client sent it, or came to this worker */
    uint64_t shape;               /* as first described, which is what the client's driver may have cached */
    struct bytes types;           /* as the server resolved them, once and for all; or none yet */
    struct parse_context context; /* held */
    uint64_t exposure;            /* see session/naming.h */
    uint64_t sent_in_batch;
    struct statement_key sent_as;
    char name[]; /* cut to what PostgreSQL tells apart */
};

/* Zeroed, it is empty. */
struct statements {
    struct table named;
    struct prepared *unnamed;
    size_t bytes;
};

struct statement *statement_create(struct bytes sql, struct bytes types, unsigned dialect);
struct statement *statement_share(struct bytes sql, struct bytes types, unsigned dialect);
struct statement *statement_hold(struct statement *statement);
void statement_drop(struct statement *statement);

/* Whether one more would stay within `limit` bytes, of which 0 is none. */
bool statements_have_room(const struct statements *statements, const struct statement *statement,
                          int64_t limit);

/* Holds the statement, and takes its context from the client's state. */
struct prepared *prepared_create(const char *name, struct statement *statement, const struct state *client,
                                 uint64_t now_ns);
struct prepared *prepared_hold(struct prepared *prepared);
void prepared_drop(struct prepared *prepared);
void prepared_assign(struct prepared **place, struct prepared *prepared);
void prepared_fix_types(struct prepared *prepared, struct bytes types);

/* The types to prepare it again with. */
struct bytes prepared_types(const struct prepared *prepared);

struct prepared *statements_find(const struct statements *statements, const char *name, unsigned dialect);
void statements_add(struct statements *statements, struct prepared *prepared);

/* Does nothing unless it is there; NULL never is. */
void statements_remove(struct statements *statements, struct prepared *prepared);
void statements_forget_named(struct statements *statements);

/* An array of all that are named, oldest first, for the caller to free. */
struct prepared **statements_in_order(const struct statements *statements);

void statements_write(const struct statements *statements, struct buffer *out);
void statements_read(struct statements *statements, const struct state *client, uint64_t now_ns,
                     struct reader *reader);
