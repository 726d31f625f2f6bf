#include "sql/mention.h"

#include "base/memory.h"

enum {
    IN_STRING_SHIFT = 4, /* until the end, the uses that were found in strings are kept in the high bits */
    USES_MASK = 15,
    DEEPEST = 63
};

static void add_uses(const struct sql_step *step, sql_name_place place, unsigned uses)
{
    if (place != 0)
        buffer_data(&step->findings->mentions)[place - 1] |=
            (uint8_t)(step->level->language == LANGUAGE_FRAGMENT ? uses << IN_STRING_SHIFT : uses);
}

static bool is_at(const struct buffer *mentions, sql_name_place place, struct bytes name)
{
    return place != 0 && place + name.size < buffer_size(mentions) &&
           memcmp(buffer_data(mentions) + place, name.data, name.size) == 0 &&
           buffer_data(mentions)[place + name.size] == 0;
}

sql_name_place sql_mention(const struct sql_step *step, struct bytes name, unsigned uses)
{
    struct buffer *mentions = &step->findings->mentions;
    if (name.size == 0)
        return 0;
    size_t slot = name.data[0] * 31U + name.data[name.size / 2] * 7U + name.data[name.size - 1] + name.size;
    sql_name_place *place = &step->findings->recent[slot % COUNT_OF(step->findings->recent)];
    if (!is_at(mentions, *place, name)) {
        if (buffer_size(mentions) + name.size + 2 > SQL_NAMES_MAX_BYTES ||
            memchr(name.data, 0, name.size) != NULL ||
            !sql_name_is_portable(name, step->level->tokenizer.dialect)) {
            step->level->effects |= SQL_OPAQUE;
            return 0;
        }
        *place = (sql_name_place)(buffer_size(mentions) + 1);
        uint8_t *entry = buffer_reserve(mentions, name.size + 2);
        entry[0] = 0;
        memcpy(entry + 1, name.data, name.size);
        entry[1 + name.size] = 0;
        buffer_commit(mentions, name.size + 2);
    }
    add_uses(step, *place, uses);
    return *place;
}

void sql_mentions_finish(struct buffer *mentions, bool strings_run)
{
    uint8_t *list = buffer_data(mentions);
    size_t kept = 0;
    for (size_t offset = 0, size = 0; offset < buffer_size(mentions); offset += size) {
        size = strlen((const char *)list + offset + 1) + 2;
        list[offset] = (list[offset] & USES_MASK) | (strings_run ? list[offset] >> IN_STRING_SHIFT : 0);
        if (list[offset] != 0) {
            memmove(list + kept, list + offset, size);
            kept += size;
        }
    }
    mentions->end = mentions->start + (uint32_t)kept;
}

static uint64_t depth_bit(uint32_t depth)
{
    return UINT64_C(1) << size_min(depth, DEEPEST);
}

static bool is_among_relations(const struct sql_statement *statement)
{
    return statement->depth >= DEEPEST || (statement->from_clauses & depth_bit(statement->depth));
}

/* The token after a name tells whether it was a schema, or is called. */
static void end_name(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    struct sql_statement *statement = &level->statement;
    struct bytes name = {level->name, statement->name_size};
    statement->name_size = 0;
    if (step->token == TOKEN_DOT)
        return;
    if (statement->target_uses != 0)
        statement->target = sql_mention(step, name, statement->target_uses);
    else if (step->token == TOKEN_OPEN)
        sql_mention(step, name, SQL_USE_CALL);
    else if (statement->name_uses != 0)
        sql_mention(step, name, statement->name_uses);
    statement->target_uses = 0;
}

static void begin_name(const struct sql_step *step)
{
    struct sql_level *level = step->level;
    struct sql_statement *statement = &level->statement;
    struct bytes name = sql_identifier(level);
    memcpy(level->name, name.data, name.size);
    statement->name_size = (uint8_t)name.size;
    /* t.f is a way to write f(t). */
    statement->name_uses = (is_among_relations(statement) ? SQL_USE_READ : 0) |
                           (statement->last_token == TOKEN_DOT ? SQL_USE_CALL : 0);
}

/* Returns whether the word can be a name nonetheless. */
static bool take_keyword(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    enum sql_keyword last = statement->last_keyword;
    switch (step->keyword) {
    case KEYWORD_FROM:
    case KEYWORD_TABLE:
    case KEYWORD_USING:
        if (step->keyword == KEYWORD_FROM && statement->command == KEYWORD_COPY && statement->depth == 0)
            add_uses(step, statement->target, SQL_USE_INSERT);
        statement->from_clauses |= depth_bit(statement->depth);
        statement->target_uses = last == KEYWORD_DELETE ? SQL_USE_MODIFY : 0;
        return false;
    case KEYWORD_SELECT:
    case KEYWORD_CLAUSE:
        if (last != KEYWORD_AS)
            statement->from_clauses &= ~depth_bit(statement->depth);
        return false;
    case KEYWORD_INTO:
        statement->target_uses = last == KEYWORD_INSERT  ? SQL_USE_INSERT
                                 : last == KEYWORD_MERGE ? SQL_USE_INSERT | SQL_USE_MODIFY
                                                         : 0;
        return false;
    case KEYWORD_DEFAULT:
        add_uses(step, statement->target, SQL_USE_INSERT);
        return false;
    case KEYWORD_SET: /* ON CONFLICT DO UPDATE */
        if (last == KEYWORD_UPDATE)
            add_uses(step, statement->target, SQL_USE_MODIFY);
        return true;
    case KEYWORD_VALUES:
        return statement->target_uses != 0 || is_among_relations(statement);
    default:
        return !sql_keyword_is_reserved(step->keyword);
    }
}

static void take_word(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    bool is_bare = step->token == TOKEN_WORD && statement->last_token != TOKEN_DOT;
    bool is_target = statement->target_uses != 0;
    if (is_bare && is_target && statement->last_keyword == KEYWORD_COPY &&
        bytes_equal(sql_identifier(step->level), bytes_of_text("binary")))
        return;
    if (is_bare && !take_keyword(step))
        return;
    bool is_update = step->keyword == KEYWORD_UPDATE && statement->last_keyword != KEYWORD_FOR &&
                     statement->last_keyword != KEYWORD_DO;
    bool is_copy = step->keyword == KEYWORD_COPY && statement->command == KEYWORD_COPY;
    if (!is_bare || is_target || !(is_update || is_copy)) {
        begin_name(step);
        return;
    }
    /* Neither word is reserved. */
    if (is_among_relations(statement) || statement->expecting != EXPECT_NOTHING || statement->depth > 0)
        sql_mention(step, sql_identifier(step->level), SQL_USE_READ | SQL_USE_CALL);
    statement->target_uses = is_update ? SQL_USE_MODIFY : SQL_USE_READ;
}

void sql_mention_take(const struct sql_step *step)
{
    struct sql_statement *statement = &step->level->statement;
    if (statement->only_defines)
        return;
    if (statement->name_size > 0)
        end_name(step);
    if (sql_step_is_name(step)) {
        take_word(step);
    } else if (step->token == TOKEN_OPEN) { /* joins can be nested */
        uint64_t inner = depth_bit(statement->depth + 1);
        statement->from_clauses =
            (statement->from_clauses & ~inner) | (is_among_relations(statement) ? inner : 0);
        if (statement->last_keyword == KEYWORD_UPDATE)
            sql_mention(step, bytes_of_text("update"), SQL_USE_CALL);
        if (statement->last_keyword != KEYWORD_ONLY)
            statement->target_uses = 0;
    } else if (step->token != TOKEN_DOT) {
        statement->target_uses = 0;
    }
}
