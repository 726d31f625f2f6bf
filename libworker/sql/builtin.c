#include "sql/builtin.h"

#include "base/memory.h"
#include "protocol/reader.h"

const struct sql_builtin sql_builtins[] = {
    {"set_config", SQL_SET_CONFIG_OID, SQL_SET_CONFIG_OID, SQL_UNREADABLE, false},
    {"current_setting", 2077, 2077, SQL_READS_CUSTOM, false},
    {"current_setting", 3294, 3294, SQL_READS_CUSTOM, false},

    {"nextval", 1574, 1574, SQL_ADVANCES_SEQUENCE, false},
    {"setval", 1576, 1576, SQL_ADVANCES_SEQUENCE, false},
    {"setval", 1765, 1765, SQL_ADVANCES_SEQUENCE, false},
    {"currval", 1575, 1575, SQL_READS_SEQUENCE, false},
    {"lastval", 2559, 2559, SQL_READS_SEQUENCE, false},

    {"pg_advisory_lock", 2880, 2881, SQL_LOCKS, false},
    {"pg_try_advisory_lock", 2882, 2883, SQL_LOCKS, false},
    {"pg_advisory_unlock", 2884, 2885, SQL_RELEASES, false},
    {"pg_advisory_lock_shared", 2886, 2887, SQL_LOCKS, false},
    {"pg_try_advisory_lock_shared", 2888, 2889, SQL_LOCKS, false},
    {"pg_advisory_unlock_shared", 2890, 2891, SQL_RELEASES, false},
    {"pg_advisory_unlock_all", 2892, 2892, SQL_RELEASES, false},

    {"version", 89, 89, SQL_SERVER_SPECIFIC, false},
    {"pg_notify", 3036, 3036, SQL_NOTIFIES, false},

    {"setseed", 1599, 1599, SQL_TAINTS, false},
    {"pg_backup_start", 2172, 2172, SQL_TAINTS, false},
    {"pg_start_backup", 0, 0, SQL_TAINTS, false},
    {"pg_replication_origin_session_setup", 6006, 6006, SQL_TAINTS, false},
    {"dblink_connect", 0, 0, SQL_LINKS, false},
    {"dblink_connect_u", 0, 0, SQL_LINKS, false},
    {"dblink_disconnect", 0, 0, SQL_UNLINKS, false},
    {"pg_create_physical_replication_slot", 3779, 3779, SQL_MAKES_SLOT, false},
    {"pg_create_logical_replication_slot", 3786, 3786, SQL_MAKES_SLOT, false},
    {"pg_copy_physical_replication_slot", 4220, 4221, SQL_MAKES_SLOT, false},
    {"pg_copy_logical_replication_slot", 4222, 4224, SQL_MAKES_SLOT, false},
    {"pg_drop_replication_slot", 3780, 3780, SQL_RELEASES, false},

    /* These run SQL that is given as a string, or read relations that are not named. */
    {"table_to_xml", 2923, 2923, SQL_OPAQUE, false},
    {"query_to_xml", 2924, 2924, SQL_OPAQUE, false},
    {"table_to_xml_and_xmlschema", 2929, 2929, SQL_OPAQUE, false},
    {"query_to_xml_and_xmlschema", 2930, 2930, SQL_OPAQUE, false},
    {"schema_to_xml", 2933, 2933, SQL_OPAQUE, false},
    {"schema_to_xml_and_xmlschema", 2935, 2935, SQL_OPAQUE, false},
    {"database_to_xml", 2936, 2936, SQL_OPAQUE, false},
    {"database_to_xml_and_xmlschema", 2938, 2938, SQL_OPAQUE, false},
    {"ts_rewrite", 3685, 3685, SQL_OPAQUE, false},
    {"ts_stat", 3689, 3690, SQL_OPAQUE, false},
    {"crosstab", 0, 0, SQL_OPAQUE, false},

    {"pg_prepared_statements", 0, 0, SQL_LISTS_STATEMENTS, true},
    {"pg_prepared_statement", 2510, 2510, SQL_LISTS_STATEMENTS, false},

    {"pg_backend_pid", 2026, 2026, SQL_ASKS_PID, false},
    {"pg_cancel_backend", 2171, 2171, SQL_USES_PIDS | SQL_SIGNALS, false},
    {"pg_terminate_backend", 2096, 2096, SQL_USES_PIDS | SQL_SIGNALS, false},
    {"pg_blocking_pids", 2561, 2561, SQL_USES_PIDS, false},
    {"pg_safe_snapshot_blocking_pids", 3376, 3376, SQL_USES_PIDS, false},
    {"pg_isolation_test_session_is_blocked", 3378, 3378, SQL_USES_PIDS, false},
    {"pg_log_backend_memory_contexts", 4543, 4543, SQL_USES_PIDS, false},
    {"pg_stat_get_activity", 2022, 2022, SQL_USES_PIDS, false},
    {"pg_stat_get_backend_pid", 1937, 1937, SQL_USES_PIDS, false},
    {"pg_stat_get_backend_io", 0, 0, SQL_USES_PIDS, false},
    {"pg_stat_get_backend_wal", 0, 0, SQL_USES_PIDS, false},
    {"pg_stat_reset_backend_stats", 0, 0, SQL_USES_PIDS, false},
    {"pg_lock_status", 1371, 1371, SQL_USES_PIDS, false},
    {"pg_locks", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_activity", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_ssl", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_gssapi", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_progress_analyze", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_progress_cluster", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_progress_copy", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_progress_create_index", 0, 0, SQL_USES_PIDS, true},
    {"pg_stat_progress_vacuum", 0, 0, SQL_USES_PIDS, true},
};

const size_t sql_builtin_count = COUNT_OF(sql_builtins);

uint64_t sql_builtin_effects(uint32_t function_oid)
{
    for (size_t i = 0; i < COUNT_OF(sql_builtins) && function_oid != 0; i++) {
        if (function_oid >= sql_builtins[i].first_oid && function_oid <= sql_builtins[i].last_oid)
            return sql_builtins[i].effects;
    }
    return 0;
}

uint64_t sql_effects_of_use(const char *name, unsigned use)
{
    static const char *const specific[] = {"pg_", "txid_", "inet_server_", "inet_client_", "lo_", "mxid_age"};
    static const char *const portable[] = {"pg_sleep", "pg_typeof", "pg_size_", "pg_column_size",
                                           "pg_input_"};
    if (use & (SQL_USE_INSERT | SQL_USE_MODIFY))
        return SQL_WRITES;
    if (text_starts_with(name, "pg_advisory_") || text_starts_with(name, "pg_try_advisory_"))
        return SQL_ADVISORY;
    bool is_specific = false;
    for (size_t i = 0; i < COUNT_OF(specific); i++)
        is_specific |= text_starts_with(name, specific[i]);
    for (size_t i = 0; i < COUNT_OF(portable) && is_specific; i++)
        is_specific = !text_starts_with(name, portable[i]);
    return is_specific ? SQL_SERVER_SPECIFIC : 0;
}

uint64_t sql_effects_of_settings(struct bytes names)
{
    uint64_t effects = 0;
    for (struct reader reader = reader_of(names); reader.left > 0;) {
        bool is_set = read_u8(&reader) <= SQL_NAME_SET_LOCAL;
        const char *name = read_text(&reader);
        if (is_set && strcmp(name, "seed") == 0)
            effects |= SQL_TAINTS;
        if (is_set && strcmp(name, "temp_buffers") == 0) /* refused once a temporary table has been used */
            effects |= SQL_READS_CUSTOM;
    }
    return effects;
}

bool sql_library_is_harmless(struct bytes path)
{
    static const char *const libraries[] = {
        "$libdir/uuid-ossp", "$libdir/pgcrypto",           "$libdir/moddatetime", "$libdir/insert_username",
        "$libdir/lo",        "$libdir/pg_stat_statements", "$libdir/pgstattuple", "$libdir/pg_buffercache"};
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        if (bytes_equal(path, bytes_of_text(libraries[i])))
            return true;
    }
    return false;
}
