#include "session/sequences.h"

#include "session/inject.h"
#include "session/setting_sql.h"
#include "wire/frame.h"
#include "wire/writer.h"

#define MENTIONS "pgherd.mentions"

static const char NOTE_MENTIONS[] = "SELECT pg_catalog.set_config(" SQL_NAME ", " SQL_VALUE ", true)";

/* In a transaction nextval() may have run already, and then holds a lock on its sequence. The server can only
 * discard all values or none. So they are kept if there is such a lock, unless the statement mentions another
 * sequence that has a value, or that sequence's table. */
static const char DISCARD_UNLESS_ADVANCED[] =
    "DO $$DECLARE path pg_catalog.text := pg_catalog.current_setting('search_path');"
    " advanced pg_catalog.oid[]; other pg_catalog.oid;"
    " BEGIN SET LOCAL search_path = pg_catalog, pg_temp;"
    " advanced := ARRAY(SELECT seqrelid FROM pg_locks JOIN pg_sequence ON seqrelid = relation"
    "  WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock');"
    " IF advanced = '{}' THEN DISCARD SEQUENCES; ELSE"
    "  FOR other IN SELECT seqrelid FROM pg_sequence"
    "   LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid AND deptype IN ('a', 'i')"
    "   JOIN pg_class named ON named.oid IN (seqrelid, refobjid) WHERE seqrelid <> ALL (advanced) AND"
    "   strpos(current_setting('" MENTIONS
    "'), lower(regexp_replace(relname, '[^!#-~]', '', 'g')) || '''') > 0"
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

static void discard_unless_advanced(struct exchange *exchange, enum audience audience, struct bytes sql)
{
    struct buffer mentions = {0};
    write_mentions(&mentions, sql);
    struct frame frame = {0};
    frame_peek(buffer_bytes(&exchange->client->stream.in), &frame);
    if (frame.type == 'B')
        write_mentions(&mentions, frame.body);
    write_u8(&mentions, ' ');
    struct bytes value = buffer_bytes(&mentions);
    struct injection note = {NOTE_MENTIONS, audience, DUTY_NONE};
    struct injection discard = {DISCARD_UNLESS_ADVANCED, audience, DUTY_NONE};
    inject(exchange, &note, MENTIONS, &value);
    inject(exchange, &discard, NULL, NULL);
    inject_end(exchange, audience);
    buffer_release(&mentions);
}

void sequences_guard(struct exchange *exchange, enum audience audience, struct bytes sql)
{
    if (exchange->status == 'E')
        return;
    if (!exchange_is_between_transactions(exchange)) {
        discard_unless_advanced(exchange, audience, sql);
        return;
    }
    struct injection discard = {"DISCARD SEQUENCES", audience, DUTY_NONE};
    inject(exchange, &discard, NULL, NULL);
    inject_end(exchange, audience);
    /* After a failure the next client's check starts from `last_client`, and this client gets the error. */
    exchange->server->session.sequences_private = audience == OWN;
}
