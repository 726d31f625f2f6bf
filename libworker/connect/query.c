/* A database's connect_query.
 *
 * A RESET, a client's or ours, would undo what the query sets. So its settings are read back, and if there
 * are any, a second login brings them as start-up parameters, which are what RESET gives. The query runs in
 * that process too, for whatever else it does. A full reset comes last, so a fresh connection equals a reset
 * one. A query that leaves what a reset would destroy, and clients would share until then, is refused. */
#include "connect/attempt.h"
#include "protocol/report.h"
#include "protocol/writer.h"

enum {
    SETTINGS_MAX_BYTES = 8000 /* a server takes 10,000 in a start-up packet */
};

static const char RESET[] = "DISCARD ALL";
static const char RESET_ROLE[] = "RESET ROLE";

/* Each row is a setting's name, its value and the SQL that undoes it; or no name, and what is left behind.
 * Resetting a setting shows its former value. The encoding and the role go first, as they affect the rest. */
#define CHANGES_AMONG(names)                                                                                 \
    "SELECT name, made, format('SELECT pg_catalog.set_config(%L, %L, false);', name, former) FROM"           \
    " (SELECT name, made, set_config(name, NULL, false) AS former FROM"                                      \
    " (SELECT name, current_setting(name, true) AS made FROM (" names ") AS named (name) OFFSET 0) AS read"  \
    " WHERE made IS NOT NULL OFFSET 0) AS reset WHERE made <> former;"

static const char READ_ENCODING[] = CHANGES_AMONG("VALUES ('client_encoding')");
static const char READ_ROLE[] = CHANGES_AMONG("VALUES ('role')");
static const char READ_BUILTIN[] =
    CHANGES_AMONG("SELECT name FROM pg_show_all_settings() WHERE source = 'session' AND name NOT IN"
                  " ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')");

/* Custom settings are listed nowhere, so the names in the query and those that functions set are tried. */
static const char READ_CUSTOM[] = CHANGES_AMONG(
    "SELECT lower(name[1]) FROM regexp_matches(current_query(), $$[a-z_]\\w*(?:[.]\\w+)+$$, 'g') AS name "
    "UNION"
    " SELECT lower(name[1]) FROM pg_proc, regexp_matches(prosrc,"
    " $$(?:set_config\\s*\\(\\s*'+|\\mset\\s+(?:session\\s+)?)([a-z_]\\w*(?:[.]\\w+)+)$$, 'gi') AS name"
    " WHERE oid >= 16384 AND prosrc ILIKE '%set%'");

static const char READ_LEFTOVERS[] =
    "SELECT '', what, '' FROM (VALUES ('a temporary object', pg_my_temp_schema() <> 0),"
    " ('a prepared statement', EXISTS (SELECT FROM pg_prepared_statement())),"
    " ('a cursor', EXISTS (SELECT FROM pg_cursor() WHERE is_holdable)),"
    " ('a LISTEN', EXISTS (SELECT FROM pg_listening_channels())),"
    " ('an advisory lock', EXISTS (SELECT FROM pg_lock_status() WHERE locktype = 'advisory'"
    " AND pid = pg_backend_pid()))) AS found (what, is_left) WHERE is_left;";

struct connect_attempt *connect_with_query(struct connect_attempt *attempt)
{
    attempt->query.is_wanted = true;
    return attempt;
}

static void send(struct connect_attempt *attempt, struct bytes sql)
{
    write_header(&attempt->stream.out, 'Q', sql.size + 1);
    write_bytes(&attempt->stream.out, sql);
    write_u8(&attempt->stream.out, 0);
    attempt->query.unanswered++;
}

static void send_reading(struct connect_attempt *attempt, const char *query)
{
    static const char *const parts[] = {READ_ENCODING, READ_ROLE, READ_BUILTIN, READ_CUSTOM, READ_LEFTOVERS};
    struct buffer sql = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        write_bytes(&sql, bytes_of_text(parts[i]));
    /* The query's words, in a comment, where current_query() finds them. */
    write_bytes(&sql, bytes_of_text(" -- "));
    for (; *query != '\0'; query++) {
        uint8_t letter = ascii_lower((uint8_t)*query);
        if (letter != '"')
            write_u8(&sql, letter > ' ' && letter <= '~' ? letter : ' ');
    }
    send(attempt, buffer_bytes(&sql));
    buffer_release(&sql);
}

static void finish(struct connect_attempt *attempt)
{
    attempt->outcome = CONNECT_OPENED;
    connect_go_to(attempt, CONNECT_OVER);
}

void connect_query_begin(struct connect_attempt *attempt)
{
    const struct herd_settings *settings = attempt->connector->process->settings;
    const char *sql =
        snapshot_text(settings, snapshot_database(settings, attempt->pool.database)->connect_query);
    struct connect_query *query = &attempt->query;
    if (!query->is_wanted || sql[0] == '\0') {
        finish(attempt);
        return;
    }
    for (const char *letter = sql; *letter != '\0'; letter++)
        query->is_unicode |= (uint8_t)*letter > '~';
    if (query->has_taken_settings)
        send(attempt, buffer_bytes(&query->undo));
    if (query->is_unicode)
        send(attempt, bytes_of_text("SET client_encoding = 'UTF8'"));
    send(attempt, bytes_of_text(sql));
    if (!query->has_taken_settings)
        send_reading(attempt, sql);
    send(attempt, bytes_of_text(RESET));
    send(attempt, bytes_of_text(RESET_ROLE));
    connect_go_to(attempt, CONNECT_QUERYING);
    stream_flush(&attempt->stream);
}

static bool is_being_read(const struct connect_query *query)
{
    return !query->has_taken_settings && query->unanswered == 3; /* only the two resets follow */
}

static bool take_row(struct connect_attempt *attempt, struct bytes body)
{
    struct connect_query *query = &attempt->query;
    struct reader reader = reader_of(body);
    read_u16(&reader);
    struct bytes name = read_value(&reader);
    struct bytes value = read_value(&reader);
    struct bytes undo = read_value(&reader);
    if (!reader_finished(&reader) || name.data == NULL || value.data == NULL || undo.data == NULL ||
        memchr(name.data, 0, name.size) != NULL || memchr(value.data, 0, value.size) != NULL)
        return false;
    if (name.size == 0) {
        connect_fail(attempt, CONNECT_REFUSED, "0A000",
                     "connect_query leaves %.*s, which clients would share and a reset would remove",
                     (int)value.size, (const char *)value.data);
    } else if (buffer_size(&query->settings) + name.size + value.size > SETTINGS_MAX_BYTES) {
        connect_fail(attempt, CONNECT_REFUSED, "54000", "connect_query may set at most %d bytes",
                     SETTINGS_MAX_BYTES);
    } else if (!query->is_unicode || !bytes_equal(name, bytes_of_text("client_encoding")) ||
               !bytes_equal(value, bytes_of_text("UTF8"))) {
        write_bytes(&query->settings, name);
        write_u8(&query->settings, 0);
        write_bytes(&query->settings, value);
        write_u8(&query->settings, 0);
        write_bytes(&query->undo, undo);
    }
    return true;
}

/* The last value that the server has reported is the present one. */
static bool has_changed_user(const struct connect_attempt *attempt)
{
    struct reader reader = reader_of(buffer_bytes(&attempt->reported));
    const char *first = NULL;
    const char *last = NULL;
    while (reader.left > 0 && !reader.failed) {
        bool is_user = strcmp(read_text(&reader), "session_authorization") == 0;
        const char *value = read_text(&reader);
        first = is_user && first == NULL ? value : first;
        last = is_user ? value : last;
    }
    return first != NULL && strcmp(first, last) != 0;
}

static void take_ready(struct connect_attempt *attempt, uint8_t status)
{
    struct connect_query *query = &attempt->query;
    if (status != 'I') {
        connect_fail(attempt, CONNECT_REFUSED, "25001", "connect_query leaves a transaction open");
    } else if (has_changed_user(attempt)) {
        connect_fail(attempt, CONNECT_REFUSED, "0A000",
                     "connect_query may use SET ROLE, but not SET SESSION AUTHORIZATION");
    } else if (--query->unanswered > 0) {
        return;
    } else if (query->has_taken_settings || buffer_size(&query->settings) == 0) {
        finish(attempt);
    } else {
        write_header(&attempt->stream.out, 'X', 0);
        stream_flush(&attempt->stream);
        connect_go_to(attempt, CONNECT_LEAVING);
    }
}

static void take_error(struct connect_attempt *attempt, struct bytes body)
{
    const char *sqlstate = report_field(body, 'C');
    bool passes = strncmp(sqlstate, "57P0", 4) == 0; /* as when the server is shutting down */
    connect_fail(attempt, passes ? CONNECT_UNREACHABLE : CONNECT_REFUSED,
                 strlen(sqlstate) == 5 ? sqlstate : "08P01", "connect_query failed: %s",
                 report_field(body, 'M'));
}

bool connect_query_take(struct connect_attempt *attempt, const struct frame *frame)
{
    switch (frame->type) {
    case 'E':
        take_error(attempt, frame->body);
        return true;
    case 'D':
        return !is_being_read(&attempt->query) || take_row(attempt, frame->body);
    case 'Z':
        if (frame->body.size == 1)
            take_ready(attempt, frame->body.data[0]);
        return frame->body.size == 1;
    case 'G':
    case 'H':
        connect_fail(attempt, CONNECT_REFUSED, "0A000", "connect_query may not COPY to or from its client");
        return true;
    default:
        return frame->type != '\0' && strchr("TCINA", frame->type) != NULL;
    }
}

/* The lease counts for one process, so the first must have gone before the second comes. */
bool connect_query_await_exit(struct connect_attempt *attempt)
{
    while (stream_fill(&attempt->stream, BUFFER_SMALL))
        buffer_release(&attempt->stream.in);
    if (!attempt->stream.ended)
        return false;
    attempt->query.has_taken_settings = true;
    attempt->received = 0;
    buffer_release(&attempt->reported);
    connect_go_to(attempt, CONNECT_NOT_BEGUN);
    return true;
}
