#include "sql/keyword.h"

#include <assert.h>

#include "base/memory.h"

static const struct {
    const char *text;
    uint8_t keyword;
} spellings[] = {
    {"abort", KEYWORD_COMMIT},
    {"all", KEYWORD_ALL},
    {"alter", KEYWORD_ALTER},
    {"analyse", KEYWORD_ANALYZE},
    {"analyze", KEYWORD_ANALYZE},
    {"and", KEYWORD_RESERVED},
    {"any", KEYWORD_RESERVED},
    {"array", KEYWORD_RESERVED},
    {"as", KEYWORD_AS},
    {"asc", KEYWORD_RESERVED},
    {"atomic", KEYWORD_ATOMIC},
    {"authorization", KEYWORD_AUTHORIZATION},
    {"begin", KEYWORD_BEGIN},
    {"bool", KEYWORD_TYPE_NAME},
    {"boolean", KEYWORD_TYPE_NAME},
    {"call", KEYWORD_CALL},
    {"case", KEYWORD_RESERVED},
    {"cast", KEYWORD_CAST},
    {"chain", KEYWORD_CHAIN},
    {"characteristics", KEYWORD_CHARACTERISTICS},
    {"checkpoint", KEYWORD_OTHER_COMMAND},
    {"close", KEYWORD_CLOSE},
    {"cluster", KEYWORD_SCHEMA_COMMAND},
    {"comment", KEYWORD_GRANT},
    {"commit", KEYWORD_COMMIT},
    {"constraints", KEYWORD_CONSTRAINTS},
    {"copy", KEYWORD_COPY},
    {"create", KEYWORD_CREATE},
    {"database", KEYWORD_DATABASE},
    {"deallocate", KEYWORD_DEALLOCATE},
    {"declare", KEYWORD_DECLARE},
    {"default", KEYWORD_DEFAULT},
    {"delete", KEYWORD_DELETE},
    {"desc", KEYWORD_RESERVED},
    {"discard", KEYWORD_DISCARD},
    {"distinct", KEYWORD_RESERVED},
    {"do", KEYWORD_DO},
    {"drop", KEYWORD_DROP},
    {"else", KEYWORD_ELSE},
    {"end", KEYWORD_END},
    {"except", KEYWORD_CLAUSE},
    {"execute", KEYWORD_EXECUTE},
    {"explain", KEYWORD_EXPLAIN},
    {"false", KEYWORD_RESERVED},
    {"fetch", KEYWORD_OTHER_COMMAND},
    {"for", KEYWORD_FOR},
    {"from", KEYWORD_FROM},
    {"function", KEYWORD_FUNCTION},
    {"global", KEYWORD_GLOBAL},
    {"grant", KEYWORD_GRANT},
    {"group", KEYWORD_CLAUSE},
    {"having", KEYWORD_CLAUSE},
    {"hold", KEYWORD_HOLD},
    {"import", KEYWORD_SCHEMA_COMMAND},
    {"in", KEYWORD_IN},
    {"insert", KEYWORD_INSERT},
    {"intersect", KEYWORD_CLAUSE},
    {"into", KEYWORD_INTO},
    {"is_local", KEYWORD_IS_LOCAL},
    {"language", KEYWORD_LANGUAGE},
    {"lateral", KEYWORD_RESERVED},
    {"limit", KEYWORD_CLAUSE},
    {"listen", KEYWORD_LISTEN},
    {"load", KEYWORD_LOAD},
    {"local", KEYWORD_LOCAL},
    {"lock", KEYWORD_OTHER_COMMAND},
    {"loop", KEYWORD_LOOP},
    {"merge", KEYWORD_MERGE},
    {"move", KEYWORD_OTHER_COMMAND},
    {"name", KEYWORD_TYPE_NAME},
    {"names", KEYWORD_NAMES},
    {"new_value", KEYWORD_NEW_VALUE},
    {"not", KEYWORD_RESERVED},
    {"notify", KEYWORD_NOTIFY},
    {"null", KEYWORD_NULL},
    {"offset", KEYWORD_CLAUSE},
    {"on", KEYWORD_RESERVED},
    {"only", KEYWORD_ONLY},
    {"option", KEYWORD_OPTION},
    {"or", KEYWORD_OR},
    {"order", KEYWORD_CLAUSE},
    {"pg_catalog", KEYWORD_PG_CATALOG},
    {"pg_get_serial_sequence", KEYWORD_REGCLASS},
    {"pg_settings", KEYWORD_PG_SETTINGS},
    {"policy", KEYWORD_TRIGGER},
    {"prepare", KEYWORD_PREPARE},
    {"procedure", KEYWORD_FUNCTION},
    {"query", KEYWORD_QUERY},
    {"quote_ident", KEYWORD_REGCLASS},
    {"raise", KEYWORD_RAISE},
    {"reassign", KEYWORD_SCHEMA_COMMAND},
    {"recursive", KEYWORD_RECURSIVE},
    {"refresh", KEYWORD_SCHEMA_COMMAND},
    {"regclass", KEYWORD_REGCLASS},
    {"reindex", KEYWORD_SCHEMA_COMMAND},
    {"release", KEYWORD_OTHER_COMMAND},
    {"replace", KEYWORD_REPLACE},
    {"reset", KEYWORD_RESET},
    {"returning", KEYWORD_CLAUSE},
    {"revoke", KEYWORD_GRANT},
    {"role", KEYWORD_ROLE},
    {"rollback", KEYWORD_COMMIT},
    {"rule", KEYWORD_RULE},
    {"savepoint", KEYWORD_OTHER_COMMAND},
    {"schema", KEYWORD_SCHEMA},
    {"security", KEYWORD_SCHEMA_COMMAND},
    {"select", KEYWORD_SELECT},
    {"session", KEYWORD_SESSION},
    {"set", KEYWORD_SET},
    {"setting_name", KEYWORD_SETTING_NAME},
    {"show", KEYWORD_SHOW},
    {"some", KEYWORD_RESERVED},
    {"start", KEYWORD_START},
    {"table", KEYWORD_TABLE},
    {"temp", KEYWORD_TEMP},
    {"temporary", KEYWORD_TEMP},
    {"text", KEYWORD_TYPE_NAME},
    {"then", KEYWORD_THEN},
    {"time", KEYWORD_TIME},
    {"to", KEYWORD_TO},
    {"transaction", KEYWORD_TRANSACTION},
    {"trigger", KEYWORD_TRIGGER},
    {"true", KEYWORD_TRUE},
    {"truncate", KEYWORD_SCHEMA_COMMAND},
    {"union", KEYWORD_CLAUSE},
    {"unlisten", KEYWORD_UNLISTEN},
    {"update", KEYWORD_UPDATE},
    {"using", KEYWORD_USING},
    {"vacuum", KEYWORD_SCHEMA_COMMAND},
    {"values", KEYWORD_VALUES},
    {"varchar", KEYWORD_TYPE_NAME},
    {"varying", KEYWORD_REGCLASS},
    {"view", KEYWORD_VIEW},
    {"when", KEYWORD_RESERVED},
    {"where", KEYWORD_CLAUSE},
    {"window", KEYWORD_CLAUSE},
    {"with", KEYWORD_WITH},
    {"xml", KEYWORD_XML},
    {"zone", KEYWORD_ZONE},
};

enum {
    SLOT_COUNT = 1024 /* sparse, so that most other words meet an empty slot at once */
};

/* An open-addressed index of the keywords and, numbered after them, the builtins. */
static struct {
    uint8_t size; /* of the word; 0 if the slot is empty */
    uint8_t position;
} slots[SLOT_COUNT];

static size_t first_slot(struct bytes word)
{
    size_t first = word.data[0], middle = word.data[word.size / 2], last = word.data[word.size - 1];
    return (first * 131 + middle * 37 + last * 7 + word.size * 251) % SLOT_COUNT;
}

static const char *text_at(size_t position)
{
    return position < COUNT_OF(spellings) ? spellings[position].text
                                          : sql_builtins[position - COUNT_OF(spellings)].name;
}

__attribute__((constructor)) static void index_words(void)
{
    assert(COUNT_OF(spellings) + sql_builtin_count <= UINT8_MAX);
    for (size_t position = 0; position < COUNT_OF(spellings) + sql_builtin_count; position++) {
        struct bytes word = bytes_of_text(text_at(position));
        size_t slot = first_slot(word);
        while (slots[slot].size != 0)
            slot = (slot + 1) % SLOT_COUNT;
        slots[slot].size = (uint8_t)word.size;
        slots[slot].position = (uint8_t)position;
    }
}

static bool is_temporary_schema(struct bytes word)
{
    size_t stem = strlen("pg_temp");
    return word.size >= stem && memcmp(word.data, "pg_temp", stem) == 0 &&
           (word.size == stem || word.data[stem] == '_');
}

struct sql_word sql_word_find(struct bytes word)
{
    if (word.size < 2)
        return (struct sql_word){KEYWORD_NONE, NULL};
    for (size_t slot = first_slot(word); slots[slot].size != 0; slot = (slot + 1) % SLOT_COUNT) {
        size_t position = slots[slot].position;
        if (slots[slot].size != word.size || memcmp(text_at(position), word.data, word.size) != 0)
            continue;
        if (position < COUNT_OF(spellings))
            return (struct sql_word){spellings[position].keyword, NULL};
        return (struct sql_word){KEYWORD_BUILTIN, &sql_builtins[position - COUNT_OF(spellings)]};
    }
    return (struct sql_word){is_temporary_schema(word) ? KEYWORD_PG_TEMP : KEYWORD_NONE, NULL};
}
