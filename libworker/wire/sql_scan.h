/* A small SQL lexer that notices what may change a session's state. It takes text in pieces of any size,
 * in constant memory. It may report too much, since the server is asked afterwards, but never too little. */
#pragma once
#include "base/buffer.h"
#include "wire/sql_level.h"

enum sql_effect {
    /* May make state that pins. The values are those of enum herd_pin. */
    SQL_LISTENS = 1,
    SQL_MAKES_TEMPORARY = 2, /* CREATE or INTO, with TEMP or of something in pg_temp */
    SQL_LOCKS = 4,           /* session-level advisory locks only */
    SQL_HOLDS_CURSOR = 8,
    SQL_PREPARES = 16, /* not PREPARE TRANSACTION */
    SQL_MAY_PIN = 31,

    SQL_UNREADABLE = 64, /* may set, beyond its transaction, a setting whose name is not known */
    /* May end a pin: UNLISTEN, DROP, CLOSE, DISCARD, DEALLOCATE, pg_advisory_unlock and its kin. */
    SQL_RELEASES = 1 << 7,
    SQL_OPAQUE = 1 << 8, /* DO or CALL. A DO's body is scanned too, and its strings, for EXECUTE's sake. */
    SQL_RESETS_ALL = 1 << 9, /* RESET ALL */
    SQL_DISCARDS_ALL = 1 << 10,
    SQL_DEALLOCATES_ALL = 1 << 11,
    SQL_READS_SEQUENCE = 1 << 12,    /* currval or lastval */
    SQL_ADVANCES_SEQUENCE = 1 << 13, /* nextval or setval */
    SQL_NEEDS_DATABASE = 1 << 14,    /* DROP DATABASE, CREATE DATABASE, ALTER DATABASE */
    SQL_SETS_BUILTIN = 1 << 15,      /* UPDATE pg_settings: sets settings that the server can list */
    SQL_NOT_ASCII = 1 << 16,         /* the text has a byte over 127 */
    SQL_NOT_PLANNABLE = 1 << 17, /* a statement begins otherwise than SELECT, INSERT, UPDATE, DELETE, MERGE,
                                    WITH, VALUES, TABLE or a parenthesis */
    SQL_HIDDEN_DEALLOCATE = 1 << 18, /* DEALLOCATE or DISCARD inside a DO, where no command tag shows it */
    SQL_CREATES = 1 << 19,          /* CREATE or SELECT INTO: temporary, if search_path begins with pg_temp */
    SQL_LOCKS_SEQUENCE = 1 << 20,   /* as nextval does, but may leave its value alone: setval, pg_sequences */
    SQL_UNNAMED_SEQUENCE = 1 << 21, /* what it reads or locks is not given by a string or a parameter */
    SQL_TAINTS = 1 << 22,  /* makes state that the server neither lists nor resets, as dblink_connect does */
    SQL_UNLINKS = 1 << 23, /* dblink_disconnect */
    SQL_UNREADABLE_LOCAL = 1 << 24, /* may set, for its transaction, a setting whose name is not known */
    SQL_MAKES_SLOT = 1 << 25        /* of replication; a temporary one lasts as long as the server process */
};

/* Names come in the order of the text. Those of settings are in lower case, and special forms are given by
 * the setting that they change: TIME ZONE is "timezone", NAMES "client_encoding", SCHEMA "search_path",
 * ROLE "role", SESSION AUTHORIZATION "session_authorization", XML OPTION "xmloption", SESSION CHARACTERISTICS
 * "default_transaction_isolation". SET TRANSACTION and SET CONSTRAINTS give none. */
enum sql_name_kind {
    SQL_NAME_SET = 1,   /* SET, or set_config() unless its last argument is plainly true */
    SQL_NAME_SET_LOCAL, /* SET LOCAL, or set_config('name', ..., true) */
    SQL_NAME_RESET,     /* RESET, SET ... TO DEFAULT, SET TIME ZONE LOCAL, set_config('name', NULL, ...) */
    SQL_NAME_SET_PARAMETER, /* set_config($n, ...), unless plainly local; the name is n in decimal */
    SQL_NAME_EXECUTE, /* a prepared statement's name, in EXECUTE, EXPLAIN EXECUTE or CREATE ... AS EXECUTE */
    SQL_NAME_DEALLOCATE, /* one for each DEALLOCATE command tag, so none from inside a DO */
    SQL_NAME_PREPARE,
    SQL_NAME_LOCAL_PARAMETER /* set_config($n, ..., true) */
};

enum {
    SQL_NAMES_MAX_BYTES = 16384 /* past this, further names are dropped and SQL_UNREADABLE is set */
};

struct sql_findings {
    uint32_t effects;    /* enum sql_effect */
    struct buffer names; /* each a byte of enum sql_name_kind and a terminated name; the caller releases it */
};

struct sql_scanner {
    struct sql_findings findings;
    /* The rest is private. It holds no pointer into itself, so a scanner can be moved between feeds. */
    struct sql_level levels[SQL_LEVELS];
};

/* `dialect` is a set of enum sql_dialect. */
void sql_scan_begin(struct sql_scanner *scanner, unsigned dialect);
void sql_scan_feed(struct sql_scanner *scanner, struct bytes text);

/* The text has ended: `findings` is complete. */
void sql_scan_end(struct sql_scanner *scanner);
