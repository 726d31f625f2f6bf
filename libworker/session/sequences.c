#include "session/sequences.h"

#include <inttypes.h>
#include <stdio.h>

#include "session/inject.h"
#include "session/setting_sql.h"
#include "session/statements.h"
#include "wire/frame.h"
#include "wire/writer.h"

#define MENTIONS "pgherd.mentions"

static const char NOTE_MENTIONS[] = "SELECT pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", true)";

/* In a transaction nextval() may have run already, and then holds a lock on its sequence. The server can only
 * discard all values or none. So they are kept if there is such a lock, unless the statement mentions another
 * sequence that has a value: by its name, its table's name or its number. */
static const char DISCARD_UNLESS_ADVANCED[] =
    "DO $$DECLARE path pg_catalog.text := pg_catalog.current_setting('search_path');"
    " mentions pg_catalog.text := pg_catalog.current_setting('" MENTIONS "');"
    " advanced pg_catalog.oid[]; other pg_catalog.oid;"
    " BEGIN SET LOCAL search_path = pg_catalog, pg_temp;"
    " advanced := ARRAY(SELECT seqrelid FROM pg_locks JOIN pg_sequence ON seqrelid = relation"
    "  WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock');"
    " IF advanced = '{}' THEN DISCARD SEQUENCES; ELSE"
    "  FOR other IN SELECT seqrelid FROM pg_sequence"
    "   LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid AND deptype IN ('a', 'i')"
    "   JOIN pg_class named ON named.oid IN (seqrelid, refobjid) WHERE seqrelid <> ALL (advanced) AND"
    "   (strpos(mentions, lower(regexp_replace(relname, '[^!#-~]', '', 'g')) || '''') > 0"
    "    OR strpos(mentions, seqrelid || '''') > 0)"
    "  LOOP BEGIN PERFORM currval(other); DISCARD SEQUENCES;"
    "   EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN NULL;"
    "  END; END LOOP;"
    " END IF; PERFORM set_config('search_path', path, true); END$$";

/* Lower-case ASCII, in which a quote follows whatever ends a string or a bound value. */
static void write_mentions(struct buffer *out, struct bytes text)
{
    for (struct reader reader = reader_of(text); reader.left > 0;) {
        uint8_t byte = read_u8(&reader);
        if (byte == 0 || byte == 0xff)
            write_u8(out, '\'');
        else if (byte > ' ' && byte <= '~' && byte != '"')
            write_u8(out, ascii_lower(byte));
    }
}

/* Any value of four bytes may be a sequence's number in binary. */
static void write_bound_numbers(struct buffer *out, struct bytes bind)
{
    struct reader reader = reader_of(bind);
    read_text(&reader);
    read_text(&reader);
    read_bytes(&reader, 2 * (size_t)read_u16(&reader));
    for (uint16_t count = read_u16(&reader); count > 0 && !reader.failed; count--) {
        struct reader value = reader_of(read_value(&reader));
        if (value.left != 4)
            continue;
        char number[sizeof "4294967295'"];
        (void)snprintf(number, sizeof number, "%" PRIu32 "'", read_u32(&value));
        write_bytes(out, bytes_of_text(number));
    }
}

static void discard_unless_advanced(struct exchange *exchange, enum audience audience, struct bytes sql)
{
    struct buffer mentions = {0};
    write_mentions(&mentions, sql);
    struct frame frame = {0};
    frame_peek(buffer_bytes(&exchange->client->stream.in), &frame);
    if (frame.type == 'B') {
        write_mentions(&mentions, frame.body);
        write_bound_numbers(&mentions, frame.body);
    }
    write_u8(&mentions, ' ');
    struct bytes value = buffer_bytes(&mentions);
    struct injection note = {NOTE_MENTIONS, audience, DUTY_NONE};
    struct injection check = {DISCARD_UNLESS_ADVANCED, audience, DUTY_NONE};
    inject(exchange, &note, MENTIONS, &value);
    inject(exchange, &check, NULL, NULL);
    inject_end(exchange, audience);
    buffer_release(&mentions);
}

static void discard(struct exchange *exchange, enum audience audience)
{
    struct injection injection = {"DISCARD SEQUENCES", audience, DUTY_DISCARD_SEQUENCES};
    inject(exchange, &injection, NULL, NULL);
    inject_end(exchange, audience);
}

void sequences_meet_server(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct server *server = exchange->server;
    struct server_session *session = &server->session;
    /* What currval() knows is this client's only while the two have had no one else. */
    if (session->last_client != client->entry->id || client->waiter.last_lease != server->lease.id)
        session->sequences_private = session->last_client == 0;
    session->last_client = client->entry->id;
    client->waiter.last_lease = server->lease.id;

    bool in_advance = client->reads_sequences || !client->tracked || client->pool->reads_unnamed_sequences ||
                      client->pool->rules.settings.hold_after_write;
    if (in_advance && !session->sequences_private)
        discard(exchange, OWN);
}

uint32_t sequences_used_by(const struct client *client, struct effects effects)
{
    const uint32_t uses = SQL_READS_SEQUENCE | SQL_LOCKS_SEQUENCE;
    uint32_t bits = effects.bits & (uses | SQL_UNNAMED_SEQUENCE);
    FINDINGS_EACH (each, effects) {
        const struct prepared *executed =
            each.kind == SQL_NAME_EXECUTE ? statements_find(client, each.name) : NULL;
        if (executed != NULL && (executed->statement->effects.bits & uses))
            bits |= (executed->statement->effects.bits & uses) | SQL_UNNAMED_SEQUENCE;
    }
    return bits;
}

void sequences_guard(struct exchange *exchange, enum audience audience, struct bytes sql, uint32_t uses)
{
    if (exchange->status == 'E')
        return;
    if (exchange_is_between_transactions(exchange)) {
        discard(exchange, audience);
    } else if (uses & SQL_UNNAMED_SEQUENCE) {
        /* The transaction's own values go too. Other clients are likely to do as this one, and are spared. */
        exchange->client->pool->reads_unnamed_sequences |= (uses & SQL_READS_SEQUENCE) != 0;
        discard(exchange, audience);
    } else {
        discard_unless_advanced(exchange, audience, sql);
    }
}
