/* The words that the SQL scanner acts on. Words that it treats alike share a value. */
#pragma once
#include "sql/builtin.h"

enum sql_keyword {
    KEYWORD_NONE,
    KEYWORD_ALTER,
    KEYWORD_ATOMIC,
    KEYWORD_AUTHORIZATION,
    KEYWORD_BEGIN,
    KEYWORD_BUILTIN, /* a name in builtin.c */
    KEYWORD_CALL,
    KEYWORD_CHAIN,
    KEYWORD_CHARACTERISTICS,
    KEYWORD_CLOSE,
    KEYWORD_CONSTRAINTS,
    KEYWORD_COPY,
    KEYWORD_DATABASE,
    KEYWORD_DEALLOCATE,
    KEYWORD_DECLARE,
    KEYWORD_DELETE,
    KEYWORD_DISCARD,
    KEYWORD_DROP,
    KEYWORD_EXECUTE,
    KEYWORD_EXPLAIN,
    KEYWORD_FUNCTION, /* or PROCEDURE */
    KEYWORD_GLOBAL,
    KEYWORD_GRANT, /* or REVOKE or COMMENT */
    KEYWORD_HOLD,
    KEYWORD_INSERT,
    KEYWORD_IS_LOCAL,
    KEYWORD_LANGUAGE,
    KEYWORD_LISTEN,
    KEYWORD_NOTIFY,
    KEYWORD_LOAD,
    KEYWORD_LOCAL,
    KEYWORD_LOOP,
    KEYWORD_MERGE,
    KEYWORD_NAMES,
    KEYWORD_NEW_VALUE,
    KEYWORD_OPTION,
    KEYWORD_COMMIT,        /* or ROLLBACK, or ABORT */
    KEYWORD_OTHER_COMMAND, /* begins a statement that runs no code of its own */
    KEYWORD_PG_CATALOG,
    KEYWORD_PG_SETTINGS,
    KEYWORD_PG_TEMP, /* with or without its number */
    KEYWORD_PREPARE,
    KEYWORD_QUERY,
    KEYWORD_RAISE,
    KEYWORD_RECURSIVE,
    KEYWORD_REGCLASS, /* or another word that leaves a sequence's name readable */
    KEYWORD_REPLACE,
    KEYWORD_RESET,
    KEYWORD_ROLE,
    KEYWORD_RULE,
    KEYWORD_SCHEMA,
    KEYWORD_SCHEMA_COMMAND, /* begins a statement that may run code of any object */
    KEYWORD_SESSION,
    KEYWORD_SET,
    KEYWORD_SETTING_NAME,
    KEYWORD_SHOW,
    KEYWORD_START,
    KEYWORD_TEMP,
    KEYWORD_TIME,
    KEYWORD_TRANSACTION,
    KEYWORD_TRIGGER,   /* or POLICY */
    KEYWORD_TYPE_NAME, /* a cast to it leaves a name or a truth value as it is */
    KEYWORD_UNLISTEN,
    KEYWORD_UPDATE,
    KEYWORD_VALUES,
    KEYWORD_VIEW,
    KEYWORD_XML,
    KEYWORD_ZONE,

    /* Unless quoted or qualified, these name nothing. */
    KEYWORD_ALL,
    KEYWORD_ANALYZE,
    KEYWORD_AS,
    KEYWORD_CAST,
    KEYWORD_CLAUSE, /* begins one that follows FROM */
    KEYWORD_CREATE,
    KEYWORD_DEFAULT,
    KEYWORD_DO,
    KEYWORD_ELSE,
    KEYWORD_END,
    KEYWORD_FOR,
    KEYWORD_FROM,
    KEYWORD_IN,
    KEYWORD_INTO,
    KEYWORD_NULL,
    KEYWORD_ONLY,
    KEYWORD_OR,
    KEYWORD_RESERVED, /* any other that is often met */
    KEYWORD_SELECT,
    KEYWORD_TABLE,
    KEYWORD_THEN,
    KEYWORD_TO,
    KEYWORD_TRUE,
    KEYWORD_USING,
    KEYWORD_WITH,
    KEYWORD_COUNT
};

struct sql_word {
    enum sql_keyword keyword;
    const struct sql_builtin *builtin; /* of a KEYWORD_BUILTIN */
};

/* `word` is compared as it is, so fold its case first. */
struct sql_word sql_word_find(struct bytes word);

static inline bool sql_keyword_is_reserved(enum sql_keyword keyword)
{
    return keyword >= KEYWORD_ALL;
}
