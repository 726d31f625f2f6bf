#include "state/server_session.h"

#include "protocol/writer.h"

void server_session_clear(struct server_session *session)
{
    parameters_assign(&session->defaults, NULL);
    state_release(&session->state);
    statement_cache_clear(&session->statements);
    lookup_cache_clear(&session->lookups);
    session->unnamed = 0;
    session->internal_queries = 0;
    session->residue = 0;
    session->watch = (struct relation_watch){0};
}

void server_session_write(const struct server_session *session, struct buffer *out)
{
    parameters_write(session->defaults, out);
    state_write(&session->state, out);
    statement_cache_write(&session->statements, out);
    write_u8(out, session->unnamed != 0);
    write_u64(out, session->internal_queries);
    write_u64(out, session->logged_in_ns);
    write_u8(out, session->residue);
}

bool server_session_read(struct server_session *session, struct bytes bytes)
{
    struct reader reader = reader_of(bytes);
    server_session_clear(session);
    parameters_read(&session->defaults, &reader);
    state_read(&session->state, &reader);
    statement_cache_read(&session->statements, &reader);
    session->unnamed = read_u8(&reader) != 0 ? UNNAMED_UNKNOWN : 0;
    session->internal_queries = read_u64(&reader);
    session->logged_in_ns = read_u64(&reader);
    session->residue = read_u8(&reader);
    return !reader.failed;
}
