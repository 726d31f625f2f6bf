/* The functions and views of PostgreSQL and its own extensions that bear on a session. */
#pragma once
#include "sql/findings.h"

struct sql_builtin {
    const char *name;
    uint32_t first_oid; /* of its overloads, where they are fixed and bear on the session */
    uint32_t last_oid;
    uint64_t effects;
    bool is_view;
};

extern const struct sql_builtin sql_builtins[];
extern const size_t sql_builtin_count;

enum {
    SQL_SET_CONFIG_OID = 2078,
    SQL_FIRST_USER_OID = 16384
};

/* Of a call whose arguments are not known. */
uint64_t sql_builtin_effects(uint32_t function_oid);

/* Those of SQL_NEEDS_PRIMARY that follow from a name and a set of enum sql_use alone. */
uint64_t sql_effects_of_use(const char *name, unsigned use);

/* What follows from making the settings that are among these names. */
uint64_t sql_effects_of_settings(struct bytes names);

/* Whether the C functions of a library, as pg_proc.probin names it, are known to leave the session alone. */
bool sql_library_is_harmless(struct bytes path);
