#include "wire/sql_keyword.h"

#include "base/memory.h"

struct spelling {
    char text[36];
    uint8_t keyword;
};

static const struct spelling spellings[] = {
    {"all", KEYWORD_ALL},
    {"alter", KEYWORD_ALTER},
    {"analyze", KEYWORD_OTHER_COMMAND},
    {"as", KEYWORD_AS},
    {"atomic", KEYWORD_ATOMIC},
    {"authorization", KEYWORD_AUTHORIZATION},
    {"begin", KEYWORD_BEGIN},
    {"bool", KEYWORD_TYPE_NAME},
    {"boolean", KEYWORD_TYPE_NAME},
    {"call", KEYWORD_CALL},
    {"cast", KEYWORD_CAST},
    {"characteristics", KEYWORD_CHARACTERISTICS},
    {"close", KEYWORD_CLOSE},
    {"cluster", KEYWORD_OTHER_COMMAND},
    {"comment", KEYWORD_OTHER_COMMAND},
    {"constraints", KEYWORD_CONSTRAINTS},
    {"copy", KEYWORD_OTHER_COMMAND},
    {"create", KEYWORD_CREATE},
    {"currval", KEYWORD_CURRVAL},
    {"database", KEYWORD_DATABASE},
    {"dblink_connect", KEYWORD_DBLINK_CONNECT},
    {"dblink_connect_u", KEYWORD_DBLINK_CONNECT},
    {"dblink_disconnect", KEYWORD_DBLINK_DISCONNECT},
    {"deallocate", KEYWORD_DEALLOCATE},
    {"declare", KEYWORD_DECLARE},
    {"default", KEYWORD_DEFAULT},
    {"delete", KEYWORD_DELETE},
    {"discard", KEYWORD_DISCARD},
    {"do", KEYWORD_DO},
    {"drop", KEYWORD_DROP},
    {"else", KEYWORD_ELSE},
    {"end", KEYWORD_END},
    {"execute", KEYWORD_EXECUTE},
    {"explain", KEYWORD_EXPLAIN},
    {"for", KEYWORD_FOR},
    {"from", KEYWORD_FROM},
    {"function", KEYWORD_FUNCTION},
    {"global", KEYWORD_GLOBAL},
    {"grant", KEYWORD_GRANT},
    {"hold", KEYWORD_HOLD},
    {"in", KEYWORD_IN},
    {"insert", KEYWORD_INSERT},
    {"into", KEYWORD_INTO},
    {"is_local", KEYWORD_IS_LOCAL},
    {"language", KEYWORD_LANGUAGE},
    {"lastval", KEYWORD_CURRVAL},
    {"listen", KEYWORD_LISTEN},
    {"local", KEYWORD_LOCAL},
    {"lock", KEYWORD_OTHER_COMMAND},
    {"loop", KEYWORD_LOOP},
    {"merge", KEYWORD_MERGE},
    {"name", KEYWORD_TYPE_NAME},
    {"names", KEYWORD_NAMES},
    {"new_value", KEYWORD_NEW_VALUE},
    {"nextval", KEYWORD_NEXTVAL},
    {"notify", KEYWORD_OTHER_COMMAND},
    {"null", KEYWORD_NULL},
    {"option", KEYWORD_OPTION},
    {"or", KEYWORD_OR},
    {"pg_advisory_lock", KEYWORD_ADVISORY_LOCK},
    {"pg_advisory_lock_shared", KEYWORD_ADVISORY_LOCK},
    {"pg_advisory_unlock", KEYWORD_ADVISORY_UNLOCK},
    {"pg_advisory_unlock_all", KEYWORD_ADVISORY_UNLOCK},
    {"pg_advisory_unlock_shared", KEYWORD_ADVISORY_UNLOCK},
    {"pg_backup_start", KEYWORD_TAINTING},
    {"pg_catalog", KEYWORD_PG_CATALOG},
    {"pg_copy_logical_replication_slot", KEYWORD_SLOT_MAKER},
    {"pg_copy_physical_replication_slot", KEYWORD_SLOT_MAKER},
    {"pg_create_logical_replication_slot", KEYWORD_SLOT_MAKER},
    {"pg_create_physical_replication_slot", KEYWORD_SLOT_MAKER},
    {"pg_get_sequence_data", KEYWORD_PG_SEQUENCES},
    {"pg_get_serial_sequence", KEYWORD_REGCLASS},
    {"pg_replication_origin_session_setup", KEYWORD_TAINTING},
    {"pg_sequence_last_value", KEYWORD_PG_SEQUENCES},
    {"pg_sequences", KEYWORD_PG_SEQUENCES},
    {"pg_settings", KEYWORD_PG_SETTINGS},
    {"pg_start_backup", KEYWORD_TAINTING},
    {"pg_try_advisory_lock", KEYWORD_ADVISORY_LOCK},
    {"pg_try_advisory_lock_shared", KEYWORD_ADVISORY_LOCK},
    {"prepare", KEYWORD_PREPARE},
    {"procedure", KEYWORD_FUNCTION},
    {"query", KEYWORD_QUERY},
    {"quote_ident", KEYWORD_REGCLASS},
    {"raise", KEYWORD_RAISE},
    {"recursive", KEYWORD_RECURSIVE},
    {"refresh", KEYWORD_OTHER_COMMAND},
    {"regclass", KEYWORD_REGCLASS},
    {"reindex", KEYWORD_OTHER_COMMAND},
    {"replace", KEYWORD_REPLACE},
    {"reset", KEYWORD_RESET},
    {"revoke", KEYWORD_GRANT},
    {"role", KEYWORD_ROLE},
    {"rule", KEYWORD_RULE},
    {"schema", KEYWORD_SCHEMA},
    {"select", KEYWORD_SELECT},
    {"session", KEYWORD_SESSION},
    {"set", KEYWORD_SET},
    {"set_config", KEYWORD_SET_CONFIG},
    {"setting_name", KEYWORD_SETTING_NAME},
    {"setval", KEYWORD_SETVAL},
    {"table", KEYWORD_TABLE},
    {"temp", KEYWORD_TEMP},
    {"temporary", KEYWORD_TEMP},
    {"text", KEYWORD_TYPE_NAME},
    {"then", KEYWORD_THEN},
    {"time", KEYWORD_TIME},
    {"to", KEYWORD_TO},
    {"transaction", KEYWORD_TRANSACTION},
    {"true", KEYWORD_TRUE},
    {"truncate", KEYWORD_OTHER_COMMAND},
    {"uescape", KEYWORD_UESCAPE},
    {"unlisten", KEYWORD_UNLISTEN},
    {"update", KEYWORD_UPDATE},
    {"values", KEYWORD_VALUES},
    {"varchar", KEYWORD_TYPE_NAME},
    {"varying", KEYWORD_REGCLASS},
    {"view", KEYWORD_VIEW},
    {"with", KEYWORD_WITH},
    {"xml", KEYWORD_XML},
    {"zone", KEYWORD_ZONE},
};

enum {
    SLOT_COUNT = 1024 /* sparse, so that most other words meet an empty slot at once */
};

/* An open-addressed index of `spellings`: each slot is a position plus one, or 0. */
static uint8_t slots[SLOT_COUNT];
_Static_assert(COUNT_OF(spellings) < UINT8_MAX, "a slot is one byte");

static size_t first_slot(struct bytes word)
{
    size_t first = word.data[0], middle = word.data[word.size / 2], last = word.data[word.size - 1];
    return (first * 131 + middle * 37 + last * 7 + word.size * 251) % SLOT_COUNT;
}

__attribute__((constructor)) static void index_spellings(void)
{
    for (size_t position = 0; position < COUNT_OF(spellings); position++) {
        size_t slot = first_slot(bytes_of_text(spellings[position].text));
        while (slots[slot] != 0)
            slot = (slot + 1) % SLOT_COUNT;
        slots[slot] = (uint8_t)(position + 1);
    }
}

static bool is_temporary_schema(struct bytes word)
{
    size_t stem = strlen("pg_temp");
    return word.size >= stem && memcmp(word.data, "pg_temp", stem) == 0 &&
           (word.size == stem || word.data[stem] == '_');
}

enum sql_keyword sql_keyword_find(struct bytes word)
{
    if (word.size < 2 || word.size >= sizeof(spellings[0].text))
        return KEYWORD_NONE;
    for (size_t slot = first_slot(word); slots[slot] != 0; slot = (slot + 1) % SLOT_COUNT) {
        const struct spelling *spelling = &spellings[slots[slot] - 1];
        if (spelling->text[word.size] == 0 && memcmp(spelling->text, word.data, word.size) == 0)
            return spelling->keyword;
    }
    return is_temporary_schema(word) ? KEYWORD_PG_TEMP : KEYWORD_NONE;
}
