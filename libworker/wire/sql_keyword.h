/* The words that the SQL scanner acts on. Words that it treats alike share a value. */
#pragma once
#include "base/buffer.h"

enum sql_keyword {
    KEYWORD_NONE,
    KEYWORD_ADVISORY_LOCK,
    KEYWORD_ADVISORY_UNLOCK,
    KEYWORD_ALL,
    KEYWORD_ALTER,
    KEYWORD_AS,
    KEYWORD_ATOMIC,
    KEYWORD_AUTHORIZATION,
    KEYWORD_BEGIN,
    KEYWORD_CALL,
    KEYWORD_CAST,
    KEYWORD_CHARACTERISTICS,
    KEYWORD_CLOSE,
    KEYWORD_CONSTRAINTS,
    KEYWORD_CREATE,
    KEYWORD_CURRVAL, /* or lastval */
    KEYWORD_DATABASE,
    KEYWORD_DBLINK_CONNECT,
    KEYWORD_DBLINK_DISCONNECT,
    KEYWORD_DEALLOCATE,
    KEYWORD_DECLARE,
    KEYWORD_DEFAULT,
    KEYWORD_DELETE,
    KEYWORD_DISCARD,
    KEYWORD_DO,
    KEYWORD_DROP,
    KEYWORD_ELSE,
    KEYWORD_END,
    KEYWORD_EXECUTE,
    KEYWORD_EXPLAIN,
    KEYWORD_FOR,
    KEYWORD_FROM,
    KEYWORD_FUNCTION, /* or PROCEDURE */
    KEYWORD_GLOBAL,
    KEYWORD_GRANT, /* or REVOKE */
    KEYWORD_HOLD,
    KEYWORD_IN,
    KEYWORD_INSERT,
    KEYWORD_INTO,
    KEYWORD_IS_LOCAL,
    KEYWORD_LANGUAGE,
    KEYWORD_LISTEN,
    KEYWORD_LOCAL,
    KEYWORD_LOOP,
    KEYWORD_MERGE,
    KEYWORD_NAMES,
    KEYWORD_NEW_VALUE,
    KEYWORD_NEXTVAL,
    KEYWORD_NULL,
    KEYWORD_OPTION,
    KEYWORD_OR,
    KEYWORD_OTHER_COMMAND, /* begins a statement that leaves the session alone */
    KEYWORD_PG_CATALOG,
    KEYWORD_PG_SEQUENCES, /* or a function that reads a sequence as that view does */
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
    KEYWORD_SELECT,
    KEYWORD_SESSION,
    KEYWORD_SET,
    KEYWORD_SETTING_NAME,
    KEYWORD_SETVAL,
    KEYWORD_SET_CONFIG,
    KEYWORD_TABLE,
    KEYWORD_TAINTING, /* any other function with SQL_TAINTS */
    KEYWORD_TEMP,
    KEYWORD_THEN,
    KEYWORD_TIME,
    KEYWORD_TO,
    KEYWORD_TRANSACTION,
    KEYWORD_TRUE,
    KEYWORD_TYPE_NAME, /* a cast to it leaves a name or a truth value as it is */
    KEYWORD_UESCAPE,
    KEYWORD_UNLISTEN,
    KEYWORD_UPDATE,
    KEYWORD_VALUES,
    KEYWORD_VIEW,
    KEYWORD_WITH,
    KEYWORD_XML,
    KEYWORD_ZONE,
    KEYWORD_COUNT
};

/* `word` is compared as it is, so fold its case first. */
enum sql_keyword sql_keyword_find(struct bytes word);
