#include "sql/points.h"

#include <stdlib.h>

#include "base/memory.h"
#include "sql/keyword.h"
#include "sql/token.h"

/* What matters here of a token that is no keyword. */
enum role {
    ROLE_NONE,
    ROLE_NUMBER,
    ROLE_OPERATOR, /* or NOT, ANY, ARRAY and their like */
    ROLE_PID,      /* the column */
    ROLE_JOIN,
    ROLE_TAKES_PID,  /* a function, as its first argument */
    ROLE_TAKES_PIDS, /* as any */
    ROLE_GIVES_PIDS, /* as its first argument, and returns others */
    ROLE_LASTVAL,
    ROLE_CURRVAL,
    ROLE_BACKEND_PID
};

struct token {
    uint8_t type;    /* enum sql_token */
    uint8_t keyword; /* enum sql_keyword */
    uint8_t role;
    bool is_pid;
    uint32_t number; /* of a parameter */
    size_t start;
    size_t end;
};

struct tokens {
    struct token *items; /* the last is a semicolon, and so is the one before the first */
    size_t count;
    struct bytes sql;
    const struct sql_point_search *search;
};

static enum role role_of_name(struct bytes name, const struct sql_builtin *builtin)
{
    static const struct {
        const char *name;
        enum role role;
    } roles[] = {{"pid", ROLE_PID},
                 {"join", ROLE_JOIN},
                 {"not", ROLE_OPERATOR},
                 {"in", ROLE_OPERATOR},
                 {"any", ROLE_OPERATOR},
                 {"all", ROLE_OPERATOR},
                 {"array", ROLE_OPERATOR},
                 {"unnest", ROLE_TAKES_PIDS},
                 {"pg_isolation_test_session_is_blocked", ROLE_TAKES_PIDS},
                 {"pg_blocking_pids", ROLE_GIVES_PIDS},
                 {"pg_safe_snapshot_blocking_pids", ROLE_GIVES_PIDS},
                 {"pg_stat_get_backend_pid", ROLE_NONE},
                 {"lastval", ROLE_LASTVAL},
                 {"currval", ROLE_CURRVAL},
                 {"pg_backend_pid", ROLE_BACKEND_PID}};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (bytes_equal(name, bytes_of_text(roles[i].name)))
            return roles[i].role;
    }
    return builtin != NULL && (builtin->effects & SQL_USES_PIDS) && !builtin->is_view ? ROLE_TAKES_PID
                                                                                      : ROLE_NONE;
}

static void describe(struct token *token, const struct sql_tokenizer *tokenizer, const struct tokens *tokens)
{
    struct bytes text = sql_token_text(tokenizer);
    char name[SQL_TOKEN_TEXT_MAX + 1] = "";
    memcpy(name, text.data, text.size);
    uint8_t last = token->end > 0 ? tokens->sql.data[token->end - 1] : 0;
    if (token->type == TOKEN_WORD || token->type == TOKEN_QUOTED_NAME) {
        struct sql_word word = sql_word_find(text);
        token->keyword =
            token->type == TOKEN_WORD || word.keyword == KEYWORD_PG_CATALOG ? word.keyword : KEYWORD_NONE;
        token->role = role_of_name(text, word.builtin);
        if (token->role == ROLE_NONE && tokens->search->signals(tokens->search->context, name))
            token->role = ROLE_TAKES_PIDS;
    } else if (token->type == TOKEN_PARAMETER) {
        token->number = (uint32_t)strtoul(name, NULL, 10);
    } else if (token->type == TOKEN_OTHER && last >= '0' && last <= '9') {
        token->role = ROLE_NUMBER;
    } else if (token->type == TOKEN_EQUALS || (token->type == TOKEN_OTHER && strchr("<>!@&", last) != NULL)) {
        token->role = ROLE_OPERATOR;
    }
}

/* Of the text from `start` to `end`. The caller frees the buffer. */
static struct buffer tokenize(struct tokens *tokens, size_t start, size_t end)
{
    struct buffer list = {0};
    struct token token = {.type = TOKEN_SEMICOLON, .start = start, .end = start};
    buffer_append(&list, &token, sizeof token);
    struct sql_tokenizer tokenizer;
    sql_tokenizer_begin(&tokenizer, tokens->search->dialect);
    struct bytes pieces[] = {{tokens->sql.data + start, end - start}, bytes_of_text("\n;")};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        for (enum sql_token type; (type = sql_next_token(&tokenizer, &pieces[i])) != TOKEN_NONE;) {
            if (type == TOKEN_STRING_PART)
                continue;
            token = (struct token){.type = (uint8_t)type, .start = token.end, .end = end - pieces[0].size};
            describe(&token, &tokenizer, tokens);
            buffer_append(&list, &token, sizeof token);
        }
    }
    token = (struct token){.type = TOKEN_SEMICOLON, .start = end, .end = end};
    buffer_append(&list, &token, sizeof token);
    tokens->items = (struct token *)(void *)buffer_data(&list) + 1;
    tokens->count = buffer_size(&list) / sizeof token - 1;
    return list;
}

static bool is_value(const struct token *token)
{
    return token->role == ROLE_BACKEND_PID || token->role == ROLE_NUMBER || token->type == TOKEN_STRING ||
           token->type == TOKEN_PARAMETER;
}

/* Marks the values in the group that opens at `token`, short of any subquery, and returns where it stopped.
 */
static struct token *mark_group(struct token *token, bool only_first)
{
    for (int depth = 0; token->type != TOKEN_SEMICOLON && token->keyword != KEYWORD_SELECT; token++) {
        bool calls = token->type == TOKEN_OPEN && depth > 0 && token[-1].type == TOKEN_WORD &&
                     token[-1].role != ROLE_OPERATOR && token[-1].keyword != KEYWORD_CAST;
        depth += (token->type == TOKEN_OPEN) - (token->type == TOKEN_CLOSE);
        if (calls || depth == 0 || (only_first && depth == 1 && token->type == TOKEN_COMMA))
            break;
        token->is_pid |= is_value(token);
    }
    return token;
}

/* What is compared with the process ids that end at `token`. */
static void mark_after(struct token *token)
{
    if (token[1].role != ROLE_OPERATOR)
        return;
    for (token++; token->role == ROLE_OPERATOR;)
        token++;
    if (token->type == TOKEN_OPEN)
        mark_group(token, false);
    if (token->keyword == KEYWORD_PG_CATALOG && token[1].type == TOKEN_DOT)
        token += 2;
    token->is_pid |= is_value(token);
}

/* And with those that begin there. */
static void mark_before(struct token *token)
{
    if (token[-1].type == TOKEN_DOT && token[-2].type != TOKEN_SEMICOLON)
        token -= 2;
    token -= token[-1].type == TOKEN_OPEN;
    if (token[-1].role != ROLE_OPERATOR)
        return;
    for (token--; token->role == ROLE_OPERATOR;)
        token--;
    if (token->type == TOKEN_CLOSE && token[-1].type == TOKEN_OPEN && token[-2].role == ROLE_BACKEND_PID)
        token -= 2;
    if (token->type == TOKEN_WORD && token[-1].type == TOKEN_CAST)
        token -= 2;
    token->is_pid |= is_value(token);
}

static void mark_pids(struct token *token, const struct token *end)
{
    for (; token < end; token++) {
        bool is_called = token[1].type == TOKEN_OPEN;
        if (is_called && (token->role == ROLE_TAKES_PID || token->role == ROLE_TAKES_PIDS))
            mark_group(token + 1, token->role == ROLE_TAKES_PID);
        if (token->role != ROLE_PID && !(is_called && token->role == ROLE_GIVES_PIDS))
            continue;
        struct token *last = token->role == ROLE_PID ? token : mark_group(token + 1, true);
        mark_before(token);
        if (last->type != TOKEN_SEMICOLON)
            mark_after(last);
    }
}

static void report(const struct tokens *tokens, struct sql_point point)
{
    tokens->search->found(tokens->search->context, &point);
}

/* The first token of a call of PostgreSQL's own function, or NULL. */
static const struct token *start_of_call(const struct token *name)
{
    if (name[1].type != TOKEN_OPEN)
        return NULL;
    if (name[-1].type != TOKEN_DOT)
        return name;
    return name[-2].keyword == KEYWORD_PG_CATALOG ? name - 2 : NULL;
}

static bool needs_alias(const struct token *first, const struct token *last)
{
    bool is_item = first[-1].keyword == KEYWORD_FROM || first[-1].role == ROLE_JOIN;
    bool has_alias = last[1].keyword == KEYWORD_AS || last[1].type == TOKEN_QUOTED_NAME ||
                     (last[1].type == TOKEN_WORD && !sql_keyword_is_reserved(last[1].keyword));
    bool is_operand =
        first[-1].keyword == KEYWORD_FROM && first[-2].keyword == KEYWORD_RESERVED; /* DISTINCT */
    bool goes_on = last[1].type == TOKEN_CAST || last[1].type == TOKEN_OTHER;
    return is_item && !has_alias && !is_operand && !goes_on;
}

static void report_values(const struct tokens *tokens, const struct token *token, const struct token *end)
{
    const struct token *currval = NULL;
    for (int depth = 0; token < end; token++) {
        const struct token *call = token->role >= ROLE_LASTVAL ? start_of_call(token) : NULL;
        depth += (token->type == TOKEN_OPEN) - (token->type == TOKEN_CLOSE);
        if (token->is_pid && token->role == ROLE_BACKEND_PID)
            continue;
        if (token->is_pid) {
            report(tokens,
                   (struct sql_point){token->type == TOKEN_PARAMETER ? POINT_PID_PARAMETER : POINT_PIDS,
                                      token->start, token->end, token->number, false});
        } else if (call != NULL && token->role == ROLE_CURRVAL && currval == NULL) {
            currval = call;
            depth = 0;
            report(tokens, (struct sql_point){POINT_CURRVAL_OPEN, call->start, token[1].end, 0, false});
        } else if (call != NULL && token->role != ROLE_CURRVAL && token[2].type == TOKEN_CLOSE) {
            report(tokens, (struct sql_point){token->role == ROLE_LASTVAL ? POINT_LASTVAL : POINT_BACKEND_PID,
                                              call->start, token[2].end, 0, needs_alias(call, token + 2)});
        } else if (currval != NULL && token->type == TOKEN_CLOSE && depth == 0) {
            report(tokens, (struct sql_point){POINT_CURRVAL_CLOSE, token->end - 1, token->end, 0,
                                              needs_alias(currval, token)});
            currval = NULL;
        }
    }
}

/* Only a body in dollar quotes can be edited as it stands. */
static void search_block(const struct tokens *outer, const struct token *body)
{
    const uint8_t *text = outer->sql.data;
    size_t tag = 2;
    if (body->type != TOKEN_STRING || body->end - body->start < 2 * tag || text[body->end - 1] != '$')
        return;
    while (tag < body->end - body->start && text[body->end - tag] != '$')
        tag++;
    const uint8_t *opening = memmem(text + body->start, body->end - body->start, text + body->end - tag, tag);
    size_t start = (size_t)(opening - text) + tag;
    if (start > body->end - tag)
        return;
    struct tokens inner = *outer;
    struct buffer list = tokenize(&inner, start, body->end - tag);
    mark_pids(inner.items, inner.items + inner.count - 1);
    report_values(&inner, inner.items, inner.items + inner.count - 1);
    buffer_release(&list);
}

static struct token *end_of_statement(struct token *token, const struct token *last)
{
    bool creates = token->keyword == KEYWORD_CREATE;
    bool in_body = false;
    for (int depth = 0; token < last && (token->type != TOKEN_SEMICOLON || depth > 0 || in_body); token++) {
        depth += (token->type == TOKEN_OPEN) - (token->type == TOKEN_CLOSE);
        if (creates && depth == 0 && token->keyword == KEYWORD_ATOMIC && token[-1].keyword == KEYWORD_BEGIN)
            in_body = true;
        if (token->keyword == KEYWORD_END &&
            (token[-1].type == TOKEN_SEMICOLON || token[-1].keyword == KEYWORD_ATOMIC))
            in_body = false;
    }
    return token;
}

/* In anything else, an expression may be stored rather than evaluated. */
static bool evaluates_at_once(const struct token *first)
{
    static const enum sql_keyword commands[] = {
        KEYWORD_SELECT, KEYWORD_INSERT, KEYWORD_UPDATE,  KEYWORD_DELETE, KEYWORD_MERGE,
        KEYWORD_WITH,   KEYWORD_VALUES, KEYWORD_DECLARE, KEYWORD_CALL,   KEYWORD_COPY};
    bool found = first->type == TOKEN_OPEN;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        found |= first->keyword == commands[i];
    return found;
}

void sql_find_points(struct bytes sql, const struct sql_point_search *search)
{
    struct tokens tokens = {.sql = sql, .search = search};
    struct buffer list = tokenize(&tokens, 0, sql.size);
    const struct token *last = tokens.items + tokens.count - 1;
    uint32_t number = 0;
    for (struct token *first = tokens.items, *end = NULL; first < last; first = end + 1) {
        end = end_of_statement(first, last);
        if (evaluates_at_once(first) || first->keyword == KEYWORD_DO)
            report(&tokens, (struct sql_point){first->keyword == KEYWORD_CALL ? POINT_CALL : POINT_STATEMENT,
                                               first->start, end[-1].end, number, false});
        if (first->keyword == KEYWORD_SET || first->keyword == KEYWORD_RESET) {
            report(&tokens, (struct sql_point){POINT_SETTING, first->start, end[-1].end, number, false});
        } else if (evaluates_at_once(first)) {
            mark_pids(first, end);
            report_values(&tokens, first, end);
        }
        for (const struct token *body = first; first->keyword == KEYWORD_DO && body < end; body++)
            search_block(&tokens, body);
        number += end > first;
    }
    buffer_release(&list);
}
