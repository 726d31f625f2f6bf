/* Passes text to the levels that read it, and gathers what they find. */
#include "sql/scan.h"

#include "base/memory.h"
#include "sql/mention.h"
#include "sql/statement.h"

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
        level->effects |= is_body ? SQL_OPAQUE : 0;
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

/* The effects of a level that has ended. What dynamic SQL does is only hinted at by the strings around it. */
static uint64_t effects_of_body(struct sql_scanner *scanner, const struct sql_level *body)
{
    if (!body->executes)
        return body->effects;
    scanner->strings_run = true;
    uint64_t unreadable = SQL_UNREADABLE | SQL_UNREADABLE_LOCAL;
    return body->effects | body->string_effects | SQL_OPAQUE |
           (body->builds_command ? body->set_effects & ~unreadable : body->set_effects);
}

static void end_fragment(struct sql_level *body, const struct sql_level *fragment)
{
    enum sql_keyword command = fragment->first_command;
    body->builds_command |= command == KEYWORD_UPDATE || command == KEYWORD_MERGE || command == KEYWORD_ALTER;
    if (command != KEYWORD_SET)
        body->string_effects |= fragment->effects;
    else if (body->tokenizer.text_size > strlen("set"))
        body->set_effects |= fragment->effects;
}

static void end_string(struct sql_scanner *scanner, struct sql_level *level)
{
    struct sql_level *inner = level + 1;
    level->feeds_next_level = false;
    end_level(scanner, inner);
    if (inner->language == LANGUAGE_FRAGMENT) {
        end_fragment(level, inner);
        return;
    }
    level->effects |= effects_of_body(scanner, inner) & ~SQL_BEGINS;
    if (level->language <= LANGUAGE_SQL_BODY)
        sql_names_settle(&scanner->findings.names, inner);
}

static void feed_level(struct sql_scanner *scanner, struct sql_level *level, struct bytes text)
{
    for (enum sql_token token; (token = sql_next_token(&level->tokenizer, &text)) != TOKEN_NONE;) {
        if (token == TOKEN_STRING_PART) {
            take_string_part(scanner, level);
            continue;
        }
        if (level->feeds_next_level)
            end_string(scanner, level);
        /* The code before it has been read with the usual escapes. */
        if (token == TOKEN_WORD && level->statement.expecting == EXPECT_DO_BODY &&
            bytes_equal(sql_token_text(&level->tokenizer), bytes_of_text("uescape")))
            level->effects |= SQL_UNREADABLE | SQL_OPAQUE;
        sql_statement_take(level, &scanner->findings, token);
    }
}

static void end_level(struct sql_scanner *scanner, struct sql_level *level)
{
    /* These bytes end whatever token is waiting, unless quotes or a comment were left open. */
    feed_level(scanner, level, (struct bytes){(const uint8_t *)"\n;", 2});
    if (level->feeds_next_level)
        end_string(scanner, level);
    if (level->statement.expecting != EXPECT_COMMAND)
        sql_statement_take(level, &scanner->findings, TOKEN_SEMICOLON);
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

void sql_scan_begin(struct sql_scanner *scanner, enum sql_language language, unsigned dialect)
{
    scanner->findings = (struct sql_findings){0};
    scanner->strings_run = false;
    begin_level(&scanner->levels[0], language, dialect);
}

void sql_scan_feed(struct sql_scanner *scanner, struct bytes text)
{
    feed_level(scanner, &scanner->levels[0], text);
    scanner->findings.effects |= is_ascii(text) ? 0 : SQL_NOT_ASCII;
}

void sql_scan_end(struct sql_scanner *scanner)
{
    struct sql_level *top = &scanner->levels[0];
    struct sql_findings *findings = &scanner->findings;
    end_level(scanner, top);
    findings->effects |= effects_of_body(scanner, top);
    if (top->language == LANGUAGE_PLPGSQL)
        sql_names_settle(&findings->names, top);
    sql_names_finish(&findings->names);
    findings->effects |= sql_effects_of_settings(buffer_bytes(&findings->names));
    findings->leading_size = (uint16_t)size_min(findings->leading_size, buffer_size(&findings->names));
    sql_mentions_finish(&findings->mentions, scanner->strings_run);
}
