#include "session/splice.h"

#include "session/identity.h"
#include "session/statements.h"
#include "wire/writer.h"

#define MARKER STATEMENT_NAME_PREFIX "restored" /* the first column of our statements */

struct piece {
    struct bytes text; /* with its semicolon */
    bool is_empty;
    bool is_set_or_reset;
};

static struct piece next_statement(struct bytes *rest, unsigned dialect)
{
    struct sql_tokenizer tokenizer;
    sql_tokenizer_begin(&tokenizer, dialect);
    struct piece piece = {.text = *rest};
    enum sql_token token = sql_next_token(&tokenizer, rest);
    struct bytes first = sql_token_text(&tokenizer);
    piece.is_empty = token == TOKEN_SEMICOLON || (token == TOKEN_NONE && first.size == 0);
    piece.is_set_or_reset = token == TOKEN_WORD && (bytes_equal(first, bytes_of_text("set")) ||
                                                    bytes_equal(first, bytes_of_text("reset")));
    while (token != TOKEN_SEMICOLON && token != TOKEN_NONE)
        token = sql_next_token(&tokenizer, rest);
    piece.text.size -= rest->size;
    return piece;
}

static bool has_statement(struct bytes rest, unsigned dialect)
{
    while (rest.size > 0) {
        if (!next_statement(&rest, dialect).is_empty)
            return true;
    }
    return false;
}

static void write_sql(struct buffer *out, const char *sql)
{
    write_bytes(out, bytes_of_text(sql));
}

/* In hexadecimal, which no encoding or quoting rule can misread. */
static void write_literal(struct buffer *out, const char *text)
{
    static const char digits[] = "0123456789abcdef";
    write_sql(out, "pg_catalog.convert_from(pg_catalog.decode('");
    for (const uint8_t *byte = (const uint8_t *)text; *byte != 0; byte++) {
        write_u8(out, (uint8_t)digits[*byte / 16]);
        write_u8(out, (uint8_t)digits[*byte % 16]);
    }
    write_sql(out, "', 'hex'), pg_catalog.getdatabaseencoding())");
}

static bool resets(struct effects effects, const char *name)
{
    FINDINGS_EACH (each, effects) {
        if (each.kind == SQL_NAME_RESET && setting_is_reset_by(name, each.name))
            return true;
    }
    return (effects.bits & SQL_RESETS_ALL) && !setting_is_identity(name);
}

/* Returns whether the statement resets a start-up setting; if so, and `out` is given, writes the remedy. */
static bool restore_after(const struct exchange *exchange, struct bytes statement, struct buffer *out)
{
    struct sql_findings findings = effects_scan(statement, client_dialect(exchange->client));
    bool found = false;
    PARAMETERS_EACH (each, exchange->client->startup) {
        if (!resets(effects_of(&findings), each.name) ||
            parameters_agree(exchange->server->session.defaults, each.name, each.value))
            continue;
        if (out != NULL) {
            write_sql(out, found ? ", pg_catalog.set_config(" : "SELECT pg_catalog.set_config(");
            write_literal(out, each.name);
            write_sql(out, ", ");
            write_literal(out, each.value);
            write_sql(out, ", false) AS " MARKER);
        }
        found = true;
    }
    if (found && out != NULL)
        write_sql(out, ";");
    buffer_release(&findings.names);
    return found;
}

bool splice_send(struct exchange *exchange, struct bytes sql)
{
    enum {
        GROWTH_MAX = 1024 * 1024 /* further resets are left for the end of the Query */
    };
    unsigned dialect = client_dialect(exchange->client);
    struct buffer text = {0};
    bool leaves_some = exchange->status == 'E';
    for (struct bytes rest = sql; rest.size > 0;) {
        struct piece piece = next_statement(&rest, dialect);
        write_bytes(&text, piece.text);
        bool is_spliced = piece.is_set_or_reset && buffer_size(&text) < sql.size + GROWTH_MAX &&
                          has_statement(rest, dialect);
        leaves_some |= restore_after(exchange, piece.text, is_spliced ? &text : NULL) && !is_spliced;
    }
    bool has_grown = buffer_size(&text) > sql.size;
    if (has_grown) {
        exchange->spliced = true;
        write_header(exchange_out(exchange), 'Q', buffer_size(&text) + 1);
        write_bytes(exchange_out(exchange), buffer_bytes(&text));
        write_u8(exchange_out(exchange), 0);
    }
    /* Restoring once more would undo a later SET to the server's default. */
    if (has_grown && !leaves_some && !(exchange->notes.effects & SQL_OPAQUE))
        notes_forget_resets(&exchange->notes);
    buffer_release(&text);
    return has_grown;
}

bool splice_owns_reply(struct exchange *exchange, char type, struct bytes body)
{
    if (type == 'T') {
        struct reader reader = reader_of(body);
        read_u16(&reader);
        exchange->in_splice = strcmp(read_text(&reader), MARKER) == 0;
    }
    bool is_ours = exchange->in_splice;
    if (type == 'C')
        exchange->in_splice = false;
    return is_ours;
}
