#include "relay/moving_server.h"

#include <unistd.h>

#include "pool/pools.h"
#include "protocol/writer.h"
#include "relay/assignment.h"
#include "relay/listening.h"

static bool is_at_rest(const struct assignment *assignment)
{
    const struct session *session = &assignment->session;
    bool owes_nothing = assignment_is_quiet(assignment) && session->pipeline.stray_syncs == 0 &&
                        assignment_client_is_idle(assignment) && !session_is_busy(session);
    return owes_nothing && assignment->used && !assignment_is_reserved(assignment) &&
           !assignment->unsettled && session_is_ready_to_move(session) && !listening_is_behind(assignment) &&
           !session->channels.are_on_server && !assignment->lost && !assignment->muted;
}

bool moving_server_is_ready(const struct client *client)
{
    const struct server *server = client->assignment->server;
    const struct stream *stream = &server->stream;
    bool is_plain = (server->lease.flags & (HERD_LEASE_TLS | HERD_LEASE_RELAYED)) == 0;
    return is_plain && is_at_rest(client->assignment) && !stream->hung_up && !stream->broken &&
           buffer_size(&stream->out) == 0;
}

void moving_server_write(const struct client *client, struct buffer *out)
{
    const struct assignment *assignment = client->assignment;
    struct buffer session = {0};
    server_session_write(&assignment->server->session, &session);
    write_value(out, buffer_bytes(&session));
    buffer_release(&session);
    write_u8(out, client->session.pins);
    write_u8(out, client->misrouted);
    write_u8(out, assignment->server->must_close);
    write_u8(out, assignment->session.has_written);
}

void moving_server_leave(struct client *client, struct transfer_guard *guard)
{
    /* It counts for its application until the next worker reports it, or a waiter would get its turn. */
    struct server *server = client->assignment->server;
    struct application *user = server->user;
    server->user = NULL;
    server->turn_began_ns = 0;
    transfer_guard_begin(guard, assignment_detach(client->assignment), client->may_pin);
    server->user = user;
    client->may_pin = false; /* the guard gives it up, once the next worker counts it */
    client->session.pins = 0;
    client_count_pins(client);
}

bool moving_server_resume(struct client *client, const struct herd_lease *lease, struct reader *reader,
                          int server_fd, int guard_fd)
{
    struct bytes session = read_value(reader);
    uint8_t pins = read_u8(reader);
    bool misrouted = read_u8(reader) != 0;
    bool must_close = read_u8(reader) != 0;
    bool wrote = read_u8(reader) != 0;
    struct pool *pool = reader->failed ? NULL : pools_obtain(&client->relay->pools, &lease->pool);
    if (pool == NULL) {
        close(server_fd);
        return false;
    }
    client_change_pool(client,
                       pool); /* it was given the pool that a login would get, perhaps another backend's */
    struct server *server = server_receive(pool, lease, session, server_fd);
    if (server == NULL)
        return false;
    server_set_state(server, SERVER_HELD);
    server->must_close = must_close;

    struct assignment *assignment = assignment_attach(client, server);
    session_resume(&assignment->session, wrote);
    assignment->used = true;
    client->misrouted = misrouted || !pool->rules.routed;
    client->session.pins = pins;
    client_count_pins(client);
    transfer_guard_relieve(server, guard_fd);

    /* Its backend may have been deposed while no worker was there to see it. */
    if (lease->opened_ns < pool->rules.abort_before_ns)
        server_abort(server);
    assignment_wake(assignment);
    return true;
}
