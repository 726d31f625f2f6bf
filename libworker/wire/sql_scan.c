/* Passes text to the levels that read it, and gathers what they find. */
#include "wire/sql_scan.h"

#include "wire/sql_statement.h"

/* The functions below call each other once for each level, so at most SQL_LEVELS deep. */
/* NOLINTBEGIN(misc-no-recursion) */

static void feed_level(struct sql_scanner *scanner, struct sql_level *level, struct bytes text);
static void end_level(struct sql_scanner *scanner, struct sql_level *level);

static void begin_level(struct sql_level *level, enum sql_language language, unsigned dialect)
{
    memset(level, 0, offsetof(struct sql_level, calls));
    level->language = language;
    sql_tokenizer_begin(&level->tokenizer, dialect);
}

static void take_string_part(struct sql_scanner *scanner, struct sql_level *level)
{
    if (!sql_statement_expects_code(level))
        return;
    bool is_body = level->statement.expecting == EXPECT_DO_BODY;
    if (level == &scanner->levels[SQL_LEVELS - 1]) {
        level->effects |= is_body ? SQL_UNREADABLE : 0;
        return;
    }
    struct sql_level *inner = level + 1;
    if (!level->feeds_next_level) {
        level->feeds_next_level = true;
        begin_level(inner, is_body ? LANGUAGE_PLPGSQL : LANGUAGE_FRAGMENT, level->tokenizer.dialect);
        inner->names_start = (uint16_t)buffer_size(&scanner->findings.names);
    }
    feed_level(scanner, inner, level->tokenizer.part);
}

static void end_string(struct sql_scanner *scanner, struct sql_level *level)
{
    struct sql_level *inner = level + 1;
    level->feeds_next_level = false;
    end_level(scanner, inner);
    if (inner->language == LANGUAGE_FRAGMENT) {
        level->string_effects |= inner->effects;
        level->has_command |= inner->has_command;
        return;
    }
    level->effects |= inner->effects;
    /* If none of its strings begins a statement, what it executes comes from somewhere that we cannot see. */
    if (inner->executes)
        level->effects |= inner->has_command ? inner->string_effects : SQL_UNREADABLE;
    if (level->language == LANGUAGE_SQL)
        sql_names_settle(&scanner->findings.names, inner);
}

static void feed_level(struct sql_scanner *scanner, struct sql_level *level, struct bytes text)
{
    while (text.size > 0) {
        enum sql_token token = sql_next_token(&level->tokenizer, &text);
        if (token == TOKEN_STRING_PART) {
            take_string_part(scanner, level);
        } else if (token != TOKEN_NONE) {
            if (level->feeds_next_level)
                end_string(scanner, level);
            sql_statement_take(level, &scanner->findings.names, token);
        }
    }
}

static void end_level(struct sql_scanner *scanner, struct sql_level *level)
{
    /* These bytes end whatever token is waiting, unless quotes or a comment were left open. */
    feed_level(scanner, level, (struct bytes){(const uint8_t *)"\n;", 2});
    if (level->feeds_next_level)
        end_string(scanner, level);
    if (level->statement.expecting != EXPECT_COMMAND)
        sql_statement_take(level, &scanner->findings.names, TOKEN_SEMICOLON);
}

/* NOLINTEND(misc-no-recursion) */

static bool is_ascii(struct bytes text)
{
    uint64_t seen = 0;
    size_t offset = 0;
    for (; offset + sizeof(seen) <= text.size; offset += sizeof(seen)) {
        uint64_t eight;
        memcpy(&eight, text.data + offset, sizeof(eight));
        seen |= eight;
    }
    for (; offset < text.size; offset++)
        seen |= text.data[offset];
    return (seen & 0x8080808080808080) == 0;
}

void sql_scan_begin(struct sql_scanner *scanner, unsigned dialect)
{
    scanner->findings = (struct sql_findings){0};
    begin_level(&scanner->levels[0], LANGUAGE_SQL, dialect);
}

void sql_scan_feed(struct sql_scanner *scanner, struct bytes text)
{
    feed_level(scanner, &scanner->levels[0], text);
    scanner->findings.effects |= scanner->levels[0].effects | (is_ascii(text) ? 0 : SQL_NOT_ASCII);
}

void sql_scan_end(struct sql_scanner *scanner)
{
    end_level(scanner, &scanner->levels[0]);
    scanner->findings.effects |= scanner->levels[0].effects;
    sql_names_finish(&scanner->findings.names);
}
