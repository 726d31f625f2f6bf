/* What the SQL scanner reports. It may report too much, since the server is asked afterwards, but never too
 * little. */
#pragma once
#include "base/buffer.h"

#define SQL_BIT(number) (UINT64_C(1) << (number))

/* May make state that pins. The values are those of enum herd_pin. */
#define SQL_LISTENS SQL_BIT(0)
#define SQL_MAKES_TEMPORARY SQL_BIT(1) /* CREATE or INTO, with TEMP or of something in pg_temp */
#define SQL_LOCKS SQL_BIT(2)           /* session-level advisory locks only */
#define SQL_HOLDS_CURSOR SQL_BIT(3)
#define SQL_PREPARES SQL_BIT(4) /* not PREPARE TRANSACTION */
#define SQL_MAY_PIN UINT64_C(31)
#define SQL_RELEASES SQL_BIT(5) /* may end a pin: UNLISTEN, DROP, CLOSE, pg_advisory_unlock and their kin */

#define SQL_UNREADABLE SQL_BIT(6) /* may make, beyond its transaction, a setting whose name is not known */
#define SQL_UNREADABLE_LOCAL SQL_BIT(7) /* or for its transaction only */
#define SQL_OPAQUE SQL_BIT(8) /* runs code that cannot be read: dynamic SQL, another language, DDL */
#define SQL_RESETS_ALL SQL_BIT(9)
#define SQL_DISCARDS_ALL SQL_BIT(10)
#define SQL_HIDDEN_RESET SQL_BIT(34) /* by a call, or in a body of code */
#define SQL_SETS_BUILTIN SQL_BIT(11) /* UPDATE pg_settings */
#define SQL_READS_CUSTOM SQL_BIT(12) /* may notice a mark: see state/state.h */

#define SQL_DEALLOCATES_ALL SQL_BIT(13)
#define SQL_HIDDEN_DEALLOCATE SQL_BIT(14) /* in a body of code, where no command tag shows it */
#define SQL_LISTS_STATEMENTS SQL_BIT(15)  /* needs all of the client's, under their names */

#define SQL_READS_SEQUENCE SQL_BIT(16)    /* currval or lastval */
#define SQL_ADVANCES_SEQUENCE SQL_BIT(17) /* nextval or setval */
#define SQL_UNNAMED_SEQUENCE SQL_BIT(18)  /* what it advances is not given by a string */

#define SQL_TAINTS SQL_BIT(19)     /* makes state that the server neither lists nor resets, as setseed does */
#define SQL_LINKS SQL_BIT(20)      /* dblink_connect, which taints until */
#define SQL_UNLINKS SQL_BIT(21)    /* dblink_disconnect */
#define SQL_MAKES_SLOT SQL_BIT(22) /* of replication; a temporary one lasts as long as the server process */

#define SQL_ASKS_PID SQL_BIT(23)  /* pg_backend_pid */
#define SQL_USES_PIDS SQL_BIT(24) /* pg_blocking_pids, pg_stat_activity and their kin */
#define SQL_SIGNALS SQL_BIT(33)   /* of those, pg_cancel_backend and pg_terminate_backend */
#define SQL_NOTIFIES SQL_BIT(37)
#define SQL_NEEDS_DATABASE SQL_BIT(25) /* DROP DATABASE, CREATE DATABASE, ALTER DATABASE */
#define SQL_CHANGES_SCHEMA SQL_BIT(26) /* so event triggers fire */

/* These only describe the text. */
#define SQL_NOT_ASCII SQL_BIT(27)
#define SQL_NOT_PLANNABLE SQL_BIT(28) /* some statement is no SELECT, INSERT, UPDATE, DELETE or MERGE */
#define SQL_EVALUATES SQL_BIT(29)     /* expressions, and so operators, casts and the checks of domains */
#define SQL_BEGINS SQL_BIT(30)        /* a transaction block */
#define SQL_DOES_WORK SQL_BIT(31)     /* some statement is no BEGIN, SET or RESET */
#define SQL_CALLS SQL_BIT(32)         /* a procedure, by CALL */
#define SQL_HAS_STRING SQL_BIT(35)
#define SQL_HAS_NULL SQL_BIT(36)
#define SQL_BEGINS_READ_ONLY SQL_BIT(41)
#define SQL_BEGINS_UNDECLARED SQL_BIT(42) /* without READ ONLY */
#define SQL_BEGINS_REPEATABLE SQL_BIT(43)
#define SQL_ENDS SQL_BIT(50) /* COMMIT or ROLLBACK, in any form */

/* These leave the session alone too, but keep a statement from a standby, so stored code has them as well. */
#define SQL_WRITES SQL_BIT(38)          /* or locks rows, or begins READ WRITE */
#define SQL_SERVER_SPECIFIC SQL_BIT(39) /* describes the server, or needs what is not replicated */
#define SQL_ADVISORY SQL_BIT(40)        /* an advisory lock of any kind */
#define SQL_NEEDS_PRIMARY (SQL_WRITES | SQL_SERVER_SPECIFIC | SQL_ADVISORY)

#define SQL_DESCRIPTIVE                                                                                      \
    (SQL_NOT_ASCII | SQL_NOT_PLANNABLE | SQL_EVALUATES | SQL_BEGINS | SQL_DOES_WORK | SQL_CALLS |            \
     SQL_HAS_STRING | SQL_HAS_NULL | SQL_BEGINS_READ_ONLY | SQL_BEGINS_UNDECLARED | SQL_BEGINS_REPEATABLE |  \
     SQL_ENDS | SQL_NEEDS_PRIMARY)

/* Names come in the order of the text. Those of settings are in lower case, and special forms are given by
 * the setting that they change: TIME ZONE is "timezone", NAMES "client_encoding", SCHEMA "search_path",
 * ROLE "role", SESSION AUTHORIZATION "session_authorization", XML OPTION "xmloption", SESSION CHARACTERISTICS
 * "default_transaction_isolation". SET TRANSACTION and SET CONSTRAINTS give none. */
enum sql_name_kind {
    SQL_NAME_SET = 1,     /* SET, or set_config() unless its last argument is plainly true */
    SQL_NAME_SET_LOCAL,   /* SET LOCAL, or set_config('name', ..., true) */
    SQL_NAME_RESET,       /* RESET, SET ... TO DEFAULT, SET TIME ZONE LOCAL, set_config('name', NULL, ...) */
    SQL_NAME_RESET_LOCAL, /* the same, for the transaction only */
    SQL_NAME_SET_PARAMETER,   /* set_config($n, ...), unless plainly local; the name is n in decimal */
    SQL_NAME_LOCAL_PARAMETER, /* set_config($n, ..., true) */
    SQL_NAME_EXECUTE, /* a prepared statement's name, in EXECUTE, EXPLAIN EXECUTE or CREATE ... AS EXECUTE */
    SQL_NAME_DEALLOCATE, /* one for each DEALLOCATE command tag, so none from a body of code */
    SQL_NAME_PREPARE
};

/* What is done with a name, which decides what code it reaches. Each of the last two includes a read. */
enum sql_use {
    SQL_USE_CALL = 1,
    SQL_USE_READ = 2,
    SQL_USE_INSERT = 4,
    SQL_USE_MODIFY = 8 /* UPDATE or DELETE */
};

enum {
    SQL_NAMES_MAX_BYTES = 16384 /* of each list. Past it, the text is SQL_UNREADABLE or SQL_OPAQUE. */
};

/* Where a name is in its list: its offset plus one, or 0 for none. */
typedef uint16_t sql_name_place;

struct sql_findings {
    uint64_t effects;
    struct buffer names;       /* each a byte of enum sql_name_kind and a terminated name */
    struct buffer mentions;    /* likewise with a set of enum sql_use; without their schemas */
    uint16_t leading_size;     /* of the names that come before any statement that does work */
    sql_name_place recent[32]; /* the scanner's own: mentions, by a hash, so that few are listed twice */
};

static inline void sql_findings_release(struct sql_findings *findings)
{
    buffer_release(&findings->names);
    buffer_release(&findings->mentions);
}
